// Moves values and errors between the server and plain bytes. The server builds every value.
#pragma once

#include <string>

#include "bsonhash.h"
#include "server.h"

namespace bsonhash {

inline uint32_t lengthAt(const char* bson) {
    uint32_t length = 0;
    std::memcpy(&length, bson, sizeof length);
    return length;
}

inline BsonElement fieldOf(const void* bson, const char* name) {
    const BsonObj unowned(bson);
    return server.getField(&unowned, stringData(name));
}

// A copy of the field of `bson` whose name is empty.
inline Value unnamedValueOf(const void* bson) {
    const BsonElement element = fieldOf(bson, "");
    Value value;
    server.constructValue(&value, &element);
    return value;
}

// Calls `use` with the BSON of an object. Bytes from storage are not copied.
template <typename Use>
auto withBson(const Value& object, Use use) {
    if (server.storedBson) {
        const OptionalBsonObj stored = server.storedBson(&object.document());
        if (stored.present) {
            return use(stored.value.data);
        }
    }
    if (server.toBson) {
        return use(server.toBson(&object.document()).data);
    }
    constexpr int kLengthTypeAndEmptyName = 6;
    return use(server.wrapInBson(&object, stringData("")).data + kLengthTypeAndEmptyName);
}

Value stringValue(const char* text);
Value objectValue(std::initializer_list<Field> fields);

// The little BSON that the module writes itself.
std::string encodeField(BsonType type, const char* name, const std::string& value);
std::string encodeString(const std::string& text);
std::string encodeDocument(const std::string& fields);

// Fails the client's operation, by throwing the server's own exception.
[[noreturn]] void fail(int32_t code, const char* message);

[[noreturn]] inline void fail(const bsonhash_failure& failure) {
    fail(failure.code, failure.message);
}

// The reference count of a Status that nothing else holds yet, or null if it cannot be found.
uint32_t* findSoleReference(const Status& status);
Status makeStatus(int32_t code, const char* message);

}  // namespace bsonhash
