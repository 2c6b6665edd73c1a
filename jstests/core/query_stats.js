// $queryStats records the operator's shape, and hides the names and values in its input.
load("jstests/libs/fixture.js");

Fixture.since(7.0, "$queryStats", () => {
    "use strict";

    const collection = Fixture.collection("stats", [{_id: 0}]);
    const input = {secretName: "$secretPath", n: {$literal: "secretValue"}};
    const shapes = (argument) =>
        db
            .getSiblingDB("admin")
            .aggregate([{$queryStats: argument}])
            .map((entry) => tojsononeline(entry.key.queryShape))
            .filter((shape) => shape.includes("$bsonHash"));

    Fixture.withParameter([db.getMongo()], {internalQueryStatsRateLimit: -1}, () => {
        for (const hashed of [input, {$literal: {secretName: "secretValue"}}]) {
            collection
                .aggregate([{$project: {hash: hashOf(hashed, {algorithm: "sha256"})}}])
                .toArray();
        }
        const plain = shapes({}).join();
        assert(plain.includes("$secretPath") && !plain.includes("secretValue"), plain);

        const hmacKey = HexData(8, "ab".repeat(32));
        const redacted = shapes({transformIdentifiers: {algorithm: "hmac-sha-256", hmacKey}});
        assert.gte(redacted.length, 2);
        for (const shape of redacted) {
            assert(shape.includes('"algorithm" : "sha256"') && !shape.includes("secret"), shape);
        }
    });
});
