#include "self_test.h"

#include <unistd.h>

#include <cstdio>
#include <exception>

#include "operators.h"
#include "rehearsal.h"
#include "symbols.h"
#include "values.h"

namespace bsonhash {
namespace {

constexpr const char* kLongText = "too long to be stored inside a Value";
constexpr const char* kPassed = "passed";
// Sets our lines apart from what a failing server logs.
constexpr const char* kMark = "bsonhash step: ";

std::string bsonOf(const Value& object) {
    return withBson(object, [](const char* bson) { return std::string(bson, lengthAt(bson)); });
}

std::string sampleBson() {
    return encodeDocument(encodeField(kString, "short", encodeString("a")) +
                          encodeField(kString, "long", encodeString(kLongText)));
}

Value sampleFromBson() {
    return unnamedValueOf(encodeDocument(encodeField(kObject, "", sampleBson())).data());
}

bool findsFields() {
    const std::string bson = sampleBson();
    return fieldOf(bson.data(), "short").data == &bson[4];
}

bool countsReferences() {
    Value text = stringValue(kLongText);
    if (text.type != kString || !text.isCounted() || text.payload->references != 1) {
        return false;
    }
    const Ref watched(text.payload);
    {
        const Value object = objectValue({{stringData("long"), std::move(text)}});
        if (!object.isCounted() || object.payload->references != 1) {
            return false;
        }
    }
    return watched.object->references == 1 && !stringValue("a").isCounted();
}

bool readsDocuments() {
    const Value built = objectValue(
        {{stringData("short"), stringValue("a")}, {stringData("long"), stringValue(kLongText)}});
    const Value stored = sampleFromBson();
    const BsonObj copy = server.toBson ? server.toBson(&built.document())
                                       : server.wrapInBson(&built, stringData(""));
    return bsonOf(built) == sampleBson() && bsonOf(stored) == sampleBson() &&
           bsonOf(objectValue({})) == encodeDocument("") && copy.buffer && *copy.buffer == 1;
}

bool returnsResults() {
    const std::string bson = sampleBson();
    const auto* bytes = reinterpret_cast<const uint8_t*>(bson.data());
    for (uint32_t op = 0; bsonhash_operator_name(op); ++op) {
        for (uint32_t algorithm = 0; bsonhash_algorithm_name(algorithm); ++algorithm) {
            const bsonhash_options options{algorithm, BSONHASH_FIELD_ORDER_EXACT};
            bsonhash_output expected;
            bsonhash_failure failure;
            const bsonhash_status status = bsonhash_operator_evaluate(
                op, options, kObject, bytes, bson.size(), &expected, &failure);
            const std::string actual = bsonOf(
                objectValue({{stringData(""), applyOperator(op, options, sampleFromBson())}}));
            if (status != BSONHASH_OK || actual.size() > sizeof expected ||
                std::memcmp(actual.data(), expected.bson, actual.size()) != 0) {
                return false;
            }
        }
    }
    return true;
}

bool throwsErrors() {
    constexpr int kBadValue = 2;
    const Status status = makeStatus(kBadValue, kLongText);
    const uint32_t* count = findSoleReference(status);
    try {
        server.throwStatus(&status);
    } catch (const std::exception& error) {
        return count && *count == 2 && std::strcmp(error.what(), kLongText) == 0;
    }
    return false;
}

bool registers() {
    registerOperators();
    return true;
}

void announce(const char* step) {
    dprintf(STDOUT_FILENO, "%s%s\n", kMark, step);
}

// The last step announced is the one that failed or crashed, or else kPassed.
void runSteps() {
    const std::pair<const char*, bool (*)()> steps[] = {
        {"finding a field", findsFields},
        {"counting references", countsReferences},
        {"reading a document", readsDocuments},
        {"returning a result", returnsResults},
        {"throwing an error", throwsErrors},
        {"registering the operators", registers},
    };
    for (const auto& [name, passes] : steps) {
        announce(name);
        if (!passes()) {
            return;
        }
    }
    announce(kPassed);
}

}  // namespace

void runSelfTest() {
    const std::string output = std::string(kMark) + "its start\n" + rehearse(runSteps);
    const size_t start = output.rfind(kMark) + std::strlen(kMark);
    const std::string lastStep = output.substr(start, output.find('\n', start) - start);
    if (lastStep != kPassed) {
        throw Refusal{"the module's self-test failed on this build, at " + lastStep};
    }
}

}  // namespace bsonhash
