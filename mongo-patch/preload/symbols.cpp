#include "symbols.h"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>

#include "old_glibc.h"

namespace bsonhash {

void* findSymbol(std::initializer_list<std::string> names) {
    for (const std::string& name : names) {
        if (void* address = dlsym(RTLD_DEFAULT, name.c_str())) {
            return address;
        }
    }
    return nullptr;
}

void* requireSymbol(std::initializer_list<std::string> names) {
    void* address = findSymbol(names);
    if (!address) {
        throw Refusal{"this build does not export " + *names.begin()};
    }
    return address;
}

Vtable::Vtable(const std::string& mangledClass) {
    void* table = requireSymbol({"_ZTVN5mongo" + mangledClass + "E"});
    Dl_info info;
    void* symbol = nullptr;
    if (!dladdr1(table, &info, &symbol, RTLD_DL_SYMENT) || !symbol) {
        throw Refusal{"the virtual table of " + mangledClass + " has no size"};
    }
    _slots = static_cast<void**>(table) + kHeaderWords;
    _size =
        static_cast<int>(static_cast<ElfW(Sym)*>(symbol)->st_size / sizeof(void*)) - kHeaderWords;
}

int Vtable::slotOf(const void* method) const {
    void** end = _slots + _size;
    if (!method || std::count(_slots, end, method) != 1) {
        return kAbsent;
    }
    return static_cast<int>(std::find(_slots, end, method) - _slots);
}

}  // namespace bsonhash
