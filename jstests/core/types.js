// The hash is FNV-1a-64 of the stored bytes, so it tells apart what comparison calls equal.
load("jstests/libs/fixture.js");

(function () {
    "use strict";

    const ones = [NumberInt(1), NumberLong(1), 1.0, NumberDecimal("1")];
    const numbers = Fixture.collection(
        "numbers",
        ones.map((n, _id) => ({_id, value: {n}})),
    );
    const distinct = (values) => new Set(values.map((value) => tojson(value))).size;
    assert.eq(4, distinct(Fixture.evaluate(numbers, hashOf("$value"))));
    Fixture.since(4.4, "$toHashedIndexKey", () =>
        assert.eq(1, distinct(Fixture.evaluate(numbers, {$toHashedIndexKey: "$value"}))),
    );

    for (const pair of [
        [0.0, -0.0],
        [NumberDecimal("1.0"), NumberDecimal("1.00")],
        [null, undefined],
        [HexData(3, "00".repeat(16)), HexData(4, "00".repeat(16))],
        [
            {a: 1, b: 2},
            {b: 2, a: 1},
        ],
        [
            {a: NumberInt(1), b: NumberLong(1)},
            {a: NumberLong(1), b: NumberInt(1)},
        ],
    ]) {
        const collection = Fixture.collection(
            "pair",
            pair.map((v, _id) => ({_id, value: {v}})),
            {
                sharded: false,
            },
        );
        assert.eq(2, distinct(Fixture.evaluate(collection, hashOf("$value"))), tojson(pair));
    }

    // Sizes on both sides of the vector kernels' block edges.
    const sized = [];
    for (let length = 0; length < 2200; length += length < 300 ? 1 : 31) {
        sized.push({_id: length, text: "0123456789abcdefg".repeat(130).slice(0, length)});
    }
    const hashes = Fixture.evaluate(Fixture.collection("sized", sized), hashOf("$$ROOT"));
    assert.eq(sized.map(Reference.hash), hashes);
    assert.eq([0, 8], [hashes[0].subtype(), hashes[0].length()]);
})();
