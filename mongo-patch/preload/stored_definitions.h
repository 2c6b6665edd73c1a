// Keeps the operators out of validators, views and query settings.
//
// Those outlive the module: they replicate to members without it, and are read again after it is
// taken away. A validator with an unknown operator aborts such a server, at every restart.
#pragma once

#include "server.h"

namespace bsonhash {

// Finds what the guard watches for, or throws a Refusal. A mongos stores no validator or view.
void bindStoredDefinitionGuard(bool isMongod);

// Fails the operation if the expression being parsed is part of a stored definition.
void refuseInStoredDefinition(uint32_t op,
                              ContextArgument context,
                              const VariablesParseState* variables);

}  // namespace bsonhash
