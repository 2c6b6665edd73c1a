#include "donor.h"

#include <algorithm>
#include <vector>

#include "values.h"

namespace bsonhash {

Donor donor;

namespace {

// A method that the donor overrides and we do not would give the donor's answer. The only ones
// known to be harmless are its destructors, its dependency tracking and its one or two visitor
// hooks, which sit side by side.
void refuseUnknownOverrides(const Vtable& table, const Vtable& base, int dependenciesSlot) {
    constexpr int kDestructorSlots = 2;
    const auto known = {donor.optimizeSlot,
                        donor.serializeSlot,
                        donor.evaluateSlot,
                        donor.cloneSlot,
                        dependenciesSlot};
    std::vector<int> others;
    for (int slot = kDestructorSlots; slot < table.size(); ++slot) {
        if (table.slots()[slot] != base.slots()[slot] &&
            std::find(known.begin(), known.end(), slot) == known.end()) {
            others.push_back(slot);
        }
    }
    if (others.empty() || others.back() - others.front() > 1) {
        throw Refusal{
            "this build's expressions have virtual methods that the module does not know"};
    }
}

}  // namespace

void inspectDonor() {
    const std::string name =
        server.parseToHashedIndexKey ? "26ExpressionToHashedIndexKey" : "22ExpressionCoerceToBool";
    const Vtable table(name);
    const Vtable base("10Expression");
    const Vtable constant("18ExpressionConstant");
    if (table.size() != base.size() || table.size() > Donor::kMaxSlots) {
        throw Refusal{"this build's expressions have an unknown number of virtual methods"};
    }
    donor.slots = table.slots();
    donor.slotCount = table.size();
    donor.baseTypeInfo = base.slots()[-1];
    donor.constantSlots = constant.slots();

    // A slot is found by the address of an exported method that sits in it.
    const std::string method = "_ZNK5mongo" + name;
    const auto requireSlot = [](const Vtable& in, std::initializer_list<std::string> names) {
        const int slot = in.slotOf(requireSymbol(names));
        if (slot == Vtable::kAbsent) {
            throw Refusal{"this build has no virtual slot for " + *names.begin()};
        }
        return slot;
    };
    donor.optimizeSlot = requireSlot(constant, {"_ZN5mongo18ExpressionConstant8optimizeEv"});
    donor.evaluateSlot = requireSlot(table, {method + "8evaluateERKNS_8DocumentEPNS_9VariablesE"});
    donor.serializeSlot = requireSlot(
        table, {method + "9serializeERKNS_20SerializationOptionsE", method + "9serializeEb"});
    const std::string exportedClone = "_ZNK5mongo14ExpressionHash5cloneEv";
    donor.cloneSlot = findSymbol({exportedClone})
                          ? requireSlot(Vtable("14ExpressionHash"), {exportedClone})
                          : Vtable::kAbsent;

    const void* dependencies = findSymbol({method + "18_doAddDependenciesEPNS_11DepsTrackerE"});
    refuseUnknownOverrides(table, base, table.slotOf(dependencies));
}

Ref makeDonor(ExpressionContext* const& context,
              BsonElement input,
              const VariablesParseState* variables) {
    const ContextArgument argument = contextArgument(context);
    Ref made =
        server.parseToHashedIndexKey
            ? server.parseToHashedIndexKey(argument, input, variables)
            : server.createCoerceToBool(argument, server.parseOperand(argument, input, variables));

    // Building an expression takes a query's context, so this cannot be checked before main().
    const auto& expression = static_cast<const Expression&>(*made.object);
    if (expression.vtable != donor.slots || expression.context != context ||
        expression.childrenEnd != expression.childrenBegin + 1) {
        constexpr int kInternalError = 1;
        fail(kInternalError, "$bsonHash does not know this build's layout of expressions");
    }
    return made;
}

}  // namespace bsonhash
