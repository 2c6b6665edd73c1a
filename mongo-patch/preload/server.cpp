// A mangled name spells out its function's parameter types, so a name that is found is a signature
// that we know. Return types and layouts are left to the self-test.
#include "server.h"

#include <string>

#include "symbols.h"

namespace bsonhash {

Server server;

namespace {

template <typename Function>
bool bindIfPresent(Function& function, const std::string& name) {
    function = reinterpret_cast<Function>(findSymbol({name}));
    return function != nullptr;
}

template <typename Function>
void bind(Function& function, const std::string& name) {
    function = reinterpret_cast<Function>(requireSymbol({name}));
}

void bindValues() {
    const auto* knownText =
        static_cast<const StringData*>(findSymbol({"_ZN5mongo8Document16metaFieldSortKeyE"}));
    server.stringDataHasLengthFirst = knownText && knownText->first == std::strlen("$sortKey");

    bind(server.getField, "_ZNK5mongo7BSONObj8getFieldENS_10StringDataE");
    bind(server.constructValue, "_ZN5mongo5ValueC1ERKNS_11BSONElementE");
    bind(server.constructDocument,
         "_ZN5mongo8DocumentC1ESt16initializer_listISt4pairINS_10StringDataENS_13ImplicitValueEEE");
    bind(server.putDocument, "_ZN5mongo12ValueStorage11putDocumentERKNS_8DocumentE");
    const char* storedBson = "_ZNK5mongo8Document28toBsonIfTriviallyConvertibleEv";
    if (server.takesContextByReference) {
        bindIfPresent(server.storedBson, storedBson);
    } else {
        bind(server.storedBson, storedBson);
    }
    if (!bindIfPresent(server.toBson, "_ZNK5mongo8Document6toBsonEv")) {
        bind(server.wrapInBson, "_ZNK5mongo5Value4wrapENS_10StringDataE");
    }
    bind(server.statusFromReply, "_ZN5mongo26getStatusFromCommandResultERKNS_7BSONObjE");
    bind(server.throwStatus, "_ZN5mongo13error_details23throwExceptionForStatusERKNS_6StatusE");
}

void bindExpressions() {
    const std::string byReference = "RKN5boost13intrusive_ptrINS_17ExpressionContextEEE";
    const std::string rest = "NS_11BSONElementERKNS_19VariablesParseStateE";
    const std::string parseOperand = "_ZN5mongo10Expression12parseOperandE";
    server.takesContextByReference = findSymbol({parseOperand + byReference + rest});
    const std::string context =
        server.takesContextByReference ? byReference : "PNS_17ExpressionContextE";

    bind(server.parseOperand, parseOperand + context + rest);
    bind(server.createConstant, "_ZN5mongo18ExpressionConstant6createE" + context + "RKNS_5ValueE");
    bindIfPresent(server.parseRand, "_ZN5mongo16ExpressionRandom5parseE" + context + rest);
    if (server.takesContextByReference) {
        bind(server.createCoerceToBool,
             "_ZN5mongo22ExpressionCoerceToBool6createE" + context + "NS2_INS_10ExpressionEEE");
    } else {
        bind(server.parseToHashedIndexKey,
             "_ZN5mongo26ExpressionToHashedIndexKey5parseE" + context + rest);
    }
}

void bindRegistration() {
    const std::string head = std::string("_ZN5mongo10Expression18registerExpressionE") +
                             "NSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE" +
                             "St8functionIFN5boost13intrusive_ptrIS0_EE" +
                             (server.takesContextByReference ? "RKNS9_INS_17ExpressionContextEEE"
                                                             : "PNS_17ExpressionContextE") +
                             "NS_11BSONElementERKNS_19VariablesParseStateEEE";
    const std::string api = head + "NS_20AllowedWithApiStrictENS_21AllowedWithClientTypeE";
    const std::string optional = "NS8_8optionalI";
    const std::string version =
        optional + "NS_18ServerGlobalParams20FeatureCompatibility7VersionEEE";

    if (bindIfPresent(server.registerExpression, head + version)) {
        server.registration = Server::Registration::kVersionGate;
    } else if (bindIfPresent(server.registerExpression, api + "PNS_11FeatureFlagE")) {
        server.registration = Server::Registration::kApiAndFlagPointer;
    } else {
        server.registration = Server::Registration::kApiAndOptionalGate;
        server.registerExpression =
            requireSymbol({api + optional + "NS_11FeatureFlagEEE",
                           api + optional + "NS_12multiversion27FeatureCompatibilityVersionEEE",
                           api + version});
    }
}

}  // namespace

void bindServer() {
    bindExpressions();
    bindValues();
    bindRegistration();
}

}  // namespace bsonhash
