// Looks things up among the symbols that the server's executable exports.
#pragma once

#include <initializer_list>
#include <string>

namespace bsonhash {

// Thrown before main(), when the module cannot vouch for this server.
struct Refusal {
    std::string reason;
};

// The address of the first of `names` that exists, or null.
void* findSymbol(std::initializer_list<std::string> names);

// As findSymbol(), but refuses the server if none exists.
void* requireSymbol(std::initializer_list<std::string> names);

// A class's virtual table.
class Vtable {
public:
    // The table starts with two words before its slots: the offset to the top, and the typeinfo.
    static constexpr int kHeaderWords = 2;
    static constexpr int kAbsent = -1;

    explicit Vtable(const std::string& mangledClass);

    // What objects of the class point to.
    void** slots() const {
        return _slots;
    }
    int size() const {
        return _size;
    }

    // The slot that holds `method`, or kAbsent unless exactly one does.
    int slotOf(const void* method) const;

private:
    void** _slots;
    int _size;
};

}  // namespace bsonhash
