#!/bin/sh
# Stands in for mongod, so that the testbed starts the server through `bsonhash exec`.
exec "$COMMAND" exec -- "$SERVER" "$@"
