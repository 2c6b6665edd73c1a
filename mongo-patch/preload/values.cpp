#include "values.h"

namespace bsonhash {
namespace {

std::string encodeInt(size_t number) {
    const auto bits = static_cast<uint32_t>(number);
    return {reinterpret_cast<const char*>(&bits), sizeof bits};
}

}  // namespace

std::string encodeField(BsonType type, const char* name, const std::string& value) {
    return static_cast<char>(type) + std::string(name) + '\0' + value;
}

std::string encodeString(const std::string& text) {
    return encodeInt(text.size() + 1) + text + '\0';
}

std::string encodeDocument(const std::string& fields) {
    return encodeInt(sizeof(uint32_t) + fields.size() + 1) + fields + '\0';
}

Value stringValue(const char* text) {
    return unnamedValueOf(encodeDocument(encodeField(kString, "", encodeString(text))).data());
}

Value objectValue(std::initializer_list<Field> fields) {
    Document document;
    server.constructDocument(&document, fields.begin(), fields.size());
    Value value;
    value.type = kObject;
    server.putDocument(&value, &document);
    return value;
}

// From 6.0 no constructor of Status is exported, but the reader of command replies is.
Status makeStatus(int32_t code, const char* message) {
    const std::string reply = encodeDocument(encodeField(kInt, "ok", encodeInt(0)) +
                                             encodeField(kInt, "code", encodeInt(code)) +
                                             encodeField(kString, "errmsg", encodeString(message)));
    const BsonObj unowned(reply.data());
    return server.statusFromReply(&unowned);
}

// The count comes first, or after a pointer to a virtual table, whose low half cannot be 1.
uint32_t* findSoleReference(const Status& status) {
    for (uint32_t* count : {status.errorInfo, status.errorInfo + 2}) {
        if (*count == 1) {
            return count;
        }
    }
    return nullptr;
}

void fail(int32_t code, const char* message) {
    const Status status = makeStatus(code, message);
    // Ours is dropped during unwinding, while the exception holds another, so the server frees it.
    struct Reference {
        uint32_t* count;
        ~Reference() {
            if (count) {
                __atomic_sub_fetch(count, 1, __ATOMIC_ACQ_REL);
            }
        }
    };
    [[maybe_unused]] const Reference ours{findSoleReference(status)};
    server.throwStatus(&status);
    __builtin_unreachable();
}

}  // namespace bsonhash
