// Any document hashes, null or missing hashes to null, and anything else is an error.
load("jstests/libs/fixture.js");

(function () {
    "use strict";

    const stored = {_id: 0, nothing: null, empty: {}, item: {a: NumberInt(1), b: [true, {c: "d"}]}};
    const collection = Fixture.collection("inputs", [stored]);
    const evaluate = (expression) => Fixture.evaluate(collection, expression)[0];

    for (const input of ["$nothing", "$absent", "$$REMOVE", null, {$literal: undefined}]) {
        // A digest that skipped such input would be 0 for any collection.
        const digest = [{$group: {_id: null, digest: {$sum: termOf(input)}}}];
        Fixture.assertFails(collection, digest, ErrorCodes.TypeMismatch, "requires a document");
        assert.eq("null", evaluate({$type: hashOf(input)}), tojson(input));
    }

    for (const [input, document] of [
        ["$$CURRENT", stored],
        ["$item", stored.item],
        ["$empty", {}],
        [{}, {}],
        [
            {x: "$item.a", y: "$absent", z: "$item"},
            {x: NumberInt(1), z: stored.item},
        ],
        [{$arrayElemAt: ["$item.b", 1]}, {c: "d"}],
        [
            {$mergeObjects: ["$$ROOT", {nothing: "now"}]},
            Object.assign({}, stored, {nothing: "now"}),
        ],
    ]) {
        assert.eq(Reference.hash(document), evaluate(hashOf(input)), tojson(input));
    }

    for (const [input, type] of [
        ["$item.a", "int"],
        ["$item.b", "array"],
        ["text", "string"],
        [{$toDecimal: "$_id"}, "decimal"],
        [hashOf("$item"), "binData"],
        [MinKey, "minKey"],
    ]) {
        const pipeline = [{$project: {hash: hashOf(input)}}];
        const text = `$bsonHash requires a document input, found: ${type}`;
        Fixture.assertFails(collection, pipeline, ErrorCodes.TypeMismatch, text);
    }

    let deep = {};
    for (let level = 0; level < 140; level++) deep = {a: deep};
    const nested = Fixture.collection("deep", [{_id: 0, deep}]);
    assert.eq([Reference.hash({_id: 0, deep})], Fixture.evaluate(nested, hashOf("$$ROOT")));

    // The largest document that a server stores. The answers are from Python's hashlib.
    const text = "x".repeat(16 * 1024 * 1024 - 29);
    assert.eq(16 * 1024 * 1024, Object.bsonsize({_id: 0, text}));
    const large = Fixture.collection("large", [{_id: 0, text}], {sharded: false});
    const sha256 = hashOf("$$ROOT", {algorithm: "sha256"});
    assert.eq(
        [HexData(0, "67b3e75040df50341ef7c40c8cc5516522ee2855d72b8e6506bf799ae27052ab")],
        Fixture.evaluate(large, sha256),
    );

    // Some servers refuse to lay out a computed document over 16 MB. None may give a wrong hash.
    const doubled = large.runCommand("aggregate", {
        pipeline: [{$addFields: {again: "$text"}}, {$project: {hash: sha256}}],
        cursor: {},
    });
    if (doubled.ok) {
        assert.eq(
            HexData(0, "539b2ec1349b9833b9dcf623fc6a67494f103012b9f8fa0b96f55168cc3c179b"),
            doubled.cursor.firstBatch[0].hash,
        );
    } else {
        assert.commandFailedWithCode(doubled, ErrorCodes.BSONObjectTooLarge);
    }
    large.drop();
})();
