#include "operators.h"

#include <algorithm>
#include <cstddef>
#include <functional>
#include <vector>

#include "donor.h"
#include "stored_definitions.h"
#include "values.h"

namespace bsonhash {
namespace {

// One operator with one choice of options. The donor has no room for those, so they sit in front
// of the virtual table that it points to.
struct Variant {
    uint32_t op;
    bsonhash_options options;
    void* header[Vtable::kHeaderWords];
    void* slots[Donor::kMaxSlots];
};

const Variant& variantOf(const Expression* self) {
    const char* slots = reinterpret_cast<const char*>(self->vtable);
    return *reinterpret_cast<const Variant*>(slots - offsetof(Variant, slots));
}

Value evaluate(const Expression* self, const Document* root, Variables* variables) {
    const auto* input = static_cast<const Expression*>(self->input().object);
    const auto evaluateInput = input->method<decltype(&evaluate)>(donor.evaluateSlot);
    const Variant& variant = variantOf(self);
    return applyOperator(variant.op, variant.options, evaluateInput(input, root, variables));
}

// `how` is a bool in some versions and a reference to options in others: one register, passed on.
// The input redacts itself for $queryStats; our own arguments are part of the query's shape.
Value serialize(const Expression* self, uintptr_t how) {
    const auto* input = static_cast<const Expression*>(self->input().object);
    const auto serializeInput = input->method<decltype(&serialize)>(donor.serializeSlot);
    const Variant& variant = variantOf(self);
    const bsonhash_options options = variant.options;
    Value arguments = objectValue({
        {stringData("input"), serializeInput(input, how)},
        {stringData("algorithm"), stringValue(bsonhash_algorithm_name(options.algorithm))},
        {stringData("fieldOrder"), stringValue(bsonhash_field_order_name(options.field_order))},
    });
    return objectValue({{stringData(bsonhash_operator_name(variant.op)), std::move(arguments)}});
}

Ref optimize(Expression* self) {
    Ref& input = self->input();
    input = input.object->method<Ref (*)(RefCountable*)>(donor.optimizeSlot)(input.object);
    if (input.object->vtable != donor.constantSlots) {
        return Ref(self);
    }
    // A constant reads neither the root nor variables.
    const Document root;
    const Value folded = evaluate(self, &root, nullptr);
    return server.createConstant(contextArgument(self->context), &folded);
}

Ref clone(const Expression* self) {
    Ref copy = reinterpret_cast<decltype(&clone)>(donor.slots[donor.cloneSlot])(self);
    copy.object->vtable = self->vtable;
    return copy;
}

Variant makeVariant(uint32_t op, bsonhash_options options) {
    Variant variant{op, options, {nullptr, donor.baseTypeInfo}, {}};
    std::copy_n(donor.slots, donor.slotCount, variant.slots);
    variant.slots[donor.evaluateSlot] = reinterpret_cast<void*>(evaluate);
    variant.slots[donor.serializeSlot] = reinterpret_cast<void*>(serialize);
    variant.slots[donor.optimizeSlot] = reinterpret_cast<void*>(optimize);
    if (donor.cloneSlot != Vtable::kAbsent) {
        variant.slots[donor.cloneSlot] = reinterpret_cast<void*>(clone);
    }
    return variant;
}

// Parses one operator. std::function passes each argument by its address, so this one signature
// serves whether the server's takes the context by pointer or by reference to a smart pointer.
class OperatorParser {
public:
    // The variants are never freed: expressions point to them for as long as the server runs.
    explicit OperatorParser(uint32_t op) : _op(op), _variants(new std::vector<Variant>) {
        for (uint32_t algorithm = 0; bsonhash_algorithm_name(algorithm); ++algorithm) {
            for (uint32_t order = 0; bsonhash_field_order_name(order); ++order) {
                _variants->push_back(makeVariant(op, {algorithm, order}));
            }
        }
    }

    Ref operator()(ExpressionContext* const& context,
                   BsonElement argument,
                   const VariablesParseState& variables) const {
        refuseInStoredDefinition(_op, contextArgument(context), &variables);

        const char* value = argument.value();
        const size_t size = argument.type() == kObject ? lengthAt(value) : 0;
        const auto* bytes = reinterpret_cast<const uint8_t*>(value);
        bsonhash_options options;
        bsonhash_failure failure;
        if (bsonhash_operator_parse(_op, argument.type(), bytes, size, &options, &failure) !=
            BSONHASH_OK) {
            fail(failure);
        }

        Ref expression = makeDonor(context, fieldOf(value, "input"), &variables);
        const auto hasOptions = [&](const Variant& variant) {
            return variant.options.algorithm == options.algorithm &&
                   variant.options.field_order == options.field_order;
        };
        expression.object->vtable =
            std::find_if(_variants->begin(), _variants->end(), hasOptions)->slots;
        return expression;
    }

private:
    uint32_t _op;
    std::vector<Variant>* _variants;
};

void registerParser(uint32_t op) {
    using Function =
        std::function<Ref(ExpressionContext* const&, BsonElement, const VariablesParseState&)>;
    constexpr uintptr_t kNotInStableApi = 3;
    constexpr uintptr_t kAnyClient = 0;
    // An empty boost::optional travels by value or by pointer, depending on what it could hold.
    // This reads as empty either way: the first byte of both the address and the target is 0.
    alignas(256) static char emptyOptional[256];
    const auto noGate = server.registration == Server::Registration::kApiAndFlagPointer
                            ? 0
                            : reinterpret_cast<uintptr_t>(emptyOptional);

    const auto call =
        reinterpret_cast<void (*)(std::string, Function, uintptr_t, uintptr_t, uintptr_t)>(
            server.registerExpression);
    if (server.registration == Server::Registration::kVersionGate) {
        call(bsonhash_operator_name(op), OperatorParser(op), noGate, 0, 0);
    } else {
        call(bsonhash_operator_name(op), OperatorParser(op), kNotInStableApi, kAnyClient, noGate);
    }
}

}  // namespace

Value applyOperator(uint32_t op, bsonhash_options options, const Value& input) {
    bsonhash_output output;
    bsonhash_failure failure;
    const auto apply = [&](const char* bson) {
        const auto* bytes = reinterpret_cast<const uint8_t*>(bson);
        const size_t size = bson ? lengthAt(bson) : 0;
        return bsonhash_operator_evaluate(op, options, input.type, bytes, size, &output, &failure);
    };
    if ((input.type == kObject ? withBson(input, apply) : apply(nullptr)) != BSONHASH_OK) {
        fail(failure);
    }
    return unnamedValueOf(output.bson);
}

void registerOperators() {
    for (uint32_t op = 0; bsonhash_operator_name(op); ++op) {
        registerParser(op);
    }
}

}  // namespace bsonhash
