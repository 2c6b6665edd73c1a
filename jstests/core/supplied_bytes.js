// The operator hashes the bytes that it is given. A bare $$ROOT is the stored bytes in every plan;
// after other stages it may not be.
load("jstests/libs/fixture.js");

(function () {
    "use strict";

    const documents = [0, 1, 2].map((_id) => ({_id, z: _id, a: "text"}));
    const collection = Fixture.collection("plans", documents, {sharded: false});
    const index = {a: 1, z: 1, _id: 1};
    assert.commandWorked(collection.createIndex(index));
    const hashes = (stages, hint) =>
        collection
            .aggregate(stages.concat({$project: {hash: hashOf("$$ROOT")}}, {$sort: {_id: 1}}), {
                hint,
            })
            .map((row) => row.hash);

    Fixture.inEachEngine(() => {
        for (const hint of [{$natural: 1}, {_id: 1}, index]) {
            for (const stages of [[], [{$match: {a: "text"}}], [{$sort: {z: -1}}, {$limit: 9}]]) {
                assert.eq(
                    documents.map(Reference.hash),
                    hashes(stages, hint),
                    tojson([stages, hint]),
                );
            }
        }
    });

    // A hash that is taken first comes through a sort that spills.
    const padded = Array.from({length: 200}, (_, _id) => ({_id, text: "x".repeat(500)}));
    const spilling = Fixture.collection("spilling", padded, {sharded: false});
    const hashThenSort = [{$addFields: {hash: hashOf("$$ROOT")}}, {$sort: {text: 1, _id: 1}}];
    const sortMemory =
        Fixture.series >= 4.4
            ? {internalQueryMaxBlockingSortMemoryUsageBytes: 20000}
            : {internalDocumentSourceSortMaxBlockingSortBytes: 20000};
    Fixture.withParameter(Fixture.mongods(), sortMemory, () => {
        assert.throws(() => spilling.aggregate(hashThenSort, {allowDiskUse: false}).toArray());
        const rows = spilling.aggregate(hashThenSort, {allowDiskUse: true});
        assert.eq(
            padded.map(Reference.hash),
            rows.map((row) => row.hash),
        );
    });

    // After a projection, field order is the plan's choice, and "ignore" is the way to compare.
    const projected = (hint, options) =>
        collection
            .aggregate(
                [
                    {$match: {a: "text", z: 0}},
                    {$project: {z: 1, a: 1}},
                    {$project: {seen: "$$ROOT", hash: hashOf("$$ROOT", options)}},
                ],
                {hint},
            )
            .next();
    const ignore = {fieldOrder: "ignore"};
    for (const hint of [{$natural: 1}, index]) {
        const {seen, hash} = projected(hint);
        assert.eq(Reference.hash(seen), hash);
        assert.eq(
            Fixture.evaluate(collection, hashOf("$$ROOT", ignore))[0],
            projected(hint, ignore).hash,
        );
    }

    // A time-series measurement takes its field order from its bucket.
    Fixture.since(5.0, "time series", () => {
        const time = new Date(0);
        const [first, second] = [
            {x: 0, y: 0},
            {y: 0, x: 0},
        ].map((opener, i) => {
            const series = db[`series${i}`];
            assert.commandWorked(
                db.createCollection(series.getName(), {timeseries: {timeField: "time"}}),
            );
            assert.commandWorked(series.insert(Object.assign({_id: 0, time}, opener)));
            assert.commandWorked(series.insert({_id: 1, time, x: 1, y: 2}));
            return Fixture.evaluate(series, hashOf("$$ROOT", ignore));
        });
        assert.eq(
            Fixture.evaluate(collection, hashOf({_id: 1, time, x: 1, y: 2}, ignore))[0],
            first[1],
        );
        assert.eq(first, second);
    });
})();
