// Each algorithm and field order gives the answers in the specification.
load("jstests/libs/fixture.js");

(function () {
    "use strict";

    const collection = Fixture.collection("options", [
        {_id: 0, example: {a: NumberInt(1), b: ["x"]}},
    ]);
    for (const [algorithm, fieldOrder, digest, term] of [
        ["fnv1a_64", "exact", "2cd9d547d6bdd7f9", "10956011249873599765"],
        ["xxh3_64", "exact", "40ed8cf9f71574b0", "12176805214562232032"],
        [
            "sha256",
            "exact",
            "799fdbe3ff24e8750673b37b4f64b0b6f49be13603a281b9c1049a0cc811a583",
            "1791627262926735460",
        ],
        ["fnv1a_64", "ignore", "ff249b11c0124bde", "13006560315452940760"],
        ["xxh3_64", "ignore", "04f9da19d915624b", "15942826208452464042"],
        [
            "sha256",
            "ignore",
            "d4878ce8452b9551f42d1183b1a77d35e57939b4f1178e406c85deb249ae11f2",
            "10775829880414159802",
        ],
    ]) {
        const options = {algorithm, fieldOrder};
        const [[hash, actualTerm]] = Fixture.evaluate(collection, [
            hashOf("$example", options),
            termOf("$example", options),
        ]);
        assert.eq(HexData(0, digest), hash, tojson(options));
        assert.eq(`NumberDecimal("${term}")`, tojson(actualTerm), tojson(options));
    }

    function areEqualIgnoringOrder(left, right) {
        const pair = Fixture.collection("pair", [{_id: 0, left, right}], {sharded: false});
        const verdicts = ["fnv1a_64", "xxh3_64", "sha256"].map((algorithm) => {
            const options = {algorithm, fieldOrder: "ignore"};
            return {$eq: [hashOf("$left", options), hashOf("$right", options)]};
        });
        const [[first, ...others]] = Fixture.evaluate(pair, verdicts);
        assert.eq([first, first], others);
        return first;
    }

    assert(areEqualIgnoringOrder({a: 1, b: [{c: 2, d: 3}]}, {b: [{d: 3, c: 2}], a: 1}));
    for (const [left, right] of [
        [{a: [1, 2]}, {a: [2, 1]}],
        [
            {a: 1, b: 2},
            {a: 2, b: 1},
        ],
        [{a: 1}, {a: NumberLong(1)}],
        [
            {a: {x: 1}, b: {y: 2}},
            {a: {y: 2}, b: {x: 1}},
        ],
        [{a: {}}, {a: []}],
    ]) {
        assert(!areEqualIgnoringOrder(left, right), tojson([left, right]));
    }
})();
