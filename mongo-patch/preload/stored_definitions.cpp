// The context has flags for validators and views, but at offsets that we cannot know. So the guard
// looks for the functions that check a definition on the call stack, which also covers
// sub-pipelines.
#include "stored_definitions.h"

#include <unwind.h>

#include "symbols.h"
#include "values.h"

namespace bsonhash {
namespace {

void* validateView;
void* parseValidator;
void* createCollection;
void* describeQueryForSettings;

bool isCheckingDefinition() {
    bool found = false;
    _Unwind_Backtrace(
        [](_Unwind_Context* frame, void* result) {
            const auto start = _Unwind_GetRegionStart(frame);
            for (const void* function :
                 {validateView, parseValidator, createCollection, describeQueryForSettings}) {
                if (function && reinterpret_cast<uintptr_t>(function) == start) {
                    *static_cast<bool*>(result) = true;
                    return _URC_NORMAL_STOP;
                }
            }
            return _URC_NO_REASON;
        },
        &found);
    return found;
}

}  // namespace

void bindStoredDefinitionGuard(bool isMongod) {
    const std::string view = "PNS_16OperationContextERKNS_14ViewDefinitionE";
    validateView = findSymbol({"_ZN5mongo20view_catalog_helpers16validatePipelineE" + view,
                               "_ZN5mongo11ViewCatalog16validatePipelineE" + view,
                               "_ZNK5mongo11ViewCatalog17_validatePipelineENS_8WithLockE" + view});

    const std::string parse =
        "_ZNK5mongo14CollectionImpl14parseValidatorEPNS_16OperationContextERKNS_7BSONObjEy";
    const std::string optional = parse + "N5boost8optionalINS_";
    parseValidator =
        findSymbol({parse,
                    optional + "12multiversion27FeatureCompatibilityVersionEEE",
                    optional + "18ServerGlobalParams20FeatureCompatibility7VersionEEE"});

    const std::string create =
        "_ZNK5mongo12DatabaseImpl12userCreateNSEPNS_16OperationContextERKNS_15NamespaceStringE"
        "NS_17CollectionOptionsEbRKNS_7BSONObjE";
    createCollection =
        findSymbol({create,
                    create + "b",
                    create + "bRKN5boost8optionalINS_27CreateCollCatalogIdentifierEEENSB_IbEE"});

    // From 8.0. A server without the operator survives such a setting, but cannot list or change
    // it.
    describeQueryForSettings =
        findSymbol({"_ZN5mongo14query_settings24createRepresentativeInfoEPNS_16OperationContextE"
                    "RKNS_7BSONObjERKN5boost8optionalINS_8TenantIdEEE"});

    const bool guardsValidators = server.parseRand || (parseValidator && createCollection);
    if (isMongod && !(validateView && guardsValidators)) {
        throw Refusal{
            "the module cannot keep the operator out of this build's validators and views"};
    }
}

void refuseInStoredDefinition(uint32_t op,
                              ContextArgument context,
                              const VariablesParseState* variables) {
    if (isCheckingDefinition()) {
        bsonhash_failure failure;
        bsonhash_operator_refuse_stored(op, &failure);
        fail(failure);
    }
    // $rand reads the context's own flag and throws in a validator. That holds even where a
    // compiler has inlined the functions above out of sight.
    if (server.parseRand) {
        const std::string noArguments =
            encodeDocument(encodeField(kObject, "", encodeDocument("")));
        server.parseRand(context, fieldOf(noArguments.data(), ""), variables);
    }
}

}  // namespace bsonhash
