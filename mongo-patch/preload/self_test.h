// Checks mirrors.h against the running binary.
#pragma once

namespace bsonhash {

// Builds, hashes and frees values, throws an error and registers the operators, all in a rehearsal.
// Throws a Refusal that names the step that failed.
void runSelfTest();

}  // namespace bsonhash
