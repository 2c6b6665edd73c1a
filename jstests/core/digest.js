// A sum of $bsonHashTerm is a digest of many documents: exact, and the same in any order or split.
load("jstests/libs/fixture.js");

(function () {
    "use strict";

    const total = (count, digest) => ({
        $group: {_id: null, count: {$sum: count}, digest: {$sum: digest}},
    });
    const digestOf = (collection, pipeline = [total(1, termOf("$$ROOT"))]) =>
        tojson(collection.aggregate(pipeline, {allowDiskUse: true}).toArray());

    const documents = Array.from({length: 2000}, (_, _id) => ({_id, flag: _id % 2 === 0}));
    const collection = Fixture.collection("digest", documents);
    // From the specification's Python.
    const expected = tojson([
        {_id: null, count: 2000, digest: NumberDecimal("18543336016658385529328")},
    ]);

    Fixture.inEachEngine(() => {
        assert.eq(expected, digestOf(collection));
        const reversed = Fixture.collection("reversed", documents.slice().reverse(), {
            sharded: false,
        });
        assert.eq(expected, digestOf(reversed));

        const inBuckets = total(1, termOf("$$ROOT"));
        inBuckets.$group._id = {$mod: ["$_id", 500]};
        const merged = [inBuckets, total("$count", "$digest")];
        const tinyMemory = {internalDocumentSourceGroupMaxMemoryBytes: 20000};
        Fixture.withParameter(Fixture.mongods(), tinyMemory, () => {
            const inMemory = {pipeline: merged, cursor: {}, allowDiskUse: false};
            assert.commandFailed(reversed.runCommand("aggregate", inMemory), "it must spill");
            assert.eq(expected, digestOf(reversed, merged));
            if (Fixture.isMongos) assert.eq(expected, digestOf(collection, merged));
        });
    });

    // Neighbours swap their last value. A plain sum of FNV hashes misses about half of these.
    const flipped = {_id: "$_id", flag: {$not: "$flag"}};
    const pairs = collection
        .aggregate([
            {
                $group: {
                    _id: {$floor: {$divide: ["$_id", 2]}},
                    before: {$sum: termOf("$$ROOT")},
                    after: {$sum: termOf(flipped)},
                },
            },
            {$group: {_id: {$eq: ["$before", "$after"]}, count: {$sum: 1}}},
        ])
        .toArray();
    assert.eq([{_id: false, count: 1000}], pairs);
})();
