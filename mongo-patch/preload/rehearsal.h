// Runs something risky in a forked copy of the server, before main(), where a crash costs nothing.
#pragma once

#include <functional>
#include <string>

namespace bsonhash {

// What `action` wrote to standard output before it ended, crashed or ran out of time.
std::string rehearse(const std::function<void()>& action);

}  // namespace bsonhash
