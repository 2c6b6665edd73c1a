// Bad arguments fail at parse time, and the error names the cause.
load("jstests/libs/fixture.js");

(function () {
    "use strict";

    const collection = Fixture.collection("arguments", [{_id: 0}]);
    const valid = {input: "$$ROOT", algorithm: "fnv1a_64"};
    const changed = (fields) => Object.assign({}, valid, fields);

    for (const operator of ["$bsonHash", "$bsonHashTerm"]) {
        for (const [argument, text] of [
            ["$$ROOT", "found: string"],
            [[valid], "found: array"],
            [null, "found: null"],
            [{}, "requires the argument 'input'"],
            [{input: "$$ROOT"}, "requires the argument 'algorithm'"],
            [changed({seed: 1}), "unknown argument 'seed'"],
            [changed({["\u00e9".repeat(5000)]: 1}), "unknown argument '\\xc3\\xa9"],
            [changed({algorithm: "md5"}), "'md5'; it takes 'fnv1a_64', 'xxh3_64', 'sha256'"],
            [changed({algorithm: "fnv1a_64\0"}), "'fnv1a_64\\x00'"],
            [changed({algorithm: "$name"}), "unknown 'algorithm': '$name'"],
            [changed({algorithm: {$literal: "sha256"}}), "'algorithm' to be a constant string"],
            [changed({fieldOrder: "sorted"}), "'sorted'; it takes 'exact', 'ignore'"],
            [changed({fieldOrder: true}), "'fieldOrder' to be a constant string, found: bool"],
        ]) {
            const pipeline = [{$project: {hash: {[operator]: argument}}}];
            Fixture.assertFails(collection, pipeline, ErrorCodes.FailedToParse, text);
            Fixture.assertFails(collection, pipeline, ErrorCodes.FailedToParse, `${operator} `);
        }
    }

    // The server's own errors about the input pass through.
    Fixture.assertFails(collection, [{$project: {hash: hashOf("$$nowhere")}}], 17276, "nowhere");

    Fixture.since(5.0, "the Stable API", () => {
        for (const expression of [hashOf("$$ROOT"), termOf("$$ROOT")]) {
            const command = {pipeline: [{$project: {expression}}], cursor: {}, apiVersion: "1"};
            assert.commandWorked(collection.runCommand("aggregate", command));
            assert.commandFailedWithCode(
                collection.runCommand("aggregate", Object.assign({apiStrict: true}, command)),
                ErrorCodes.APIStrictError,
            );
        }
    });
})();
