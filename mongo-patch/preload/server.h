// The functions and facts that the module takes from the server, found by name before main().
#pragma once

#include <cstddef>

#include "mirrors.h"

namespace bsonhash {

// 4.2 and 4.4 take the context as a reference to a smart pointer, later versions as a pointer.
// Both are one register: see contextArgument().
using ContextArgument = const void*;
using Parser = Ref (*)(ContextArgument, BsonElement, const VariablesParseState*);

struct Server {
    bool takesContextByReference;
    bool stringDataHasLengthFirst;

    BsonElement (*getField)(const BsonObj*, StringData);
    void (*constructValue)(Value*, const BsonElement*);
    void (*constructDocument)(Document*, const Field*, size_t);
    void (*putDocument)(Value*, const Document*);
    // Absent from 4.2, whose documents do not keep their BSON.
    OptionalBsonObj (*storedBson)(const Document*);
    // At least one of these two exists.
    BsonObj (*toBson)(const Document*);
    BsonObj (*wrapInBson)(const Value*, StringData);

    Status (*statusFromReply)(const BsonObj*);
    void (*throwStatus)(const Status*);

    Parser parseOperand;
    // From 4.4. Its check for validators backs up our own: see stored_definitions.cpp.
    Parser parseRand;
    // Exactly one of these two exists: see donor.h.
    Parser parseToHashedIndexKey;
    Ref (*createCoerceToBool)(ContextArgument, Ref);
    Ref (*createConstant)(ContextArgument, const Value*);
    // Its parameters after the first two vary: see registerParser().
    void* registerExpression;
    enum class Registration { kVersionGate, kApiAndOptionalGate, kApiAndFlagPointer } registration;
};

extern Server server;

// Fills in `server`, or throws a Refusal. Calls nothing in the server.
void bindServer();

inline ContextArgument contextArgument(ExpressionContext* const& context) {
    return server.takesContextByReference ? static_cast<ContextArgument>(&context) : context;
}

inline StringData stringData(const char* text) {
    const auto pointer = reinterpret_cast<uintptr_t>(text);
    const size_t length = std::strlen(text);
    return server.stringDataHasLengthFirst ? StringData{length, pointer}
                                           : StringData{pointer, length};
}

}  // namespace bsonhash
