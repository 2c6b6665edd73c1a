// $bsonHash and $bsonHashTerm as the server sees them. What they mean is behind the C ABI.
#pragma once

#include "bsonhash.h"
#include "mirrors.h"

namespace bsonhash {

// Adds the operators to the server's table of parsers.
void registerOperators();

// An operator's result for a value.
Value applyOperator(uint32_t op, bsonhash_options options, const Value& input);

}  // namespace bsonhash
