// The operator gives the same answer everywhere that an expression goes. A mistake about the
// slot-based engine is silent, and shows in $group or $expr while $project is right.
load("jstests/libs/fixture.js");

(function () {
    "use strict";

    const documents = Fixture.documents(20);
    const expected = documents.map((document) => ({
        _id: document._id,
        hash: Reference.hash(document),
    }));
    const collection = Fixture.collection("stages", documents);
    const foreign = Fixture.collection("foreign", documents, {sharded: false});
    const hash = hashOf("$$ROOT");
    const project = {$project: {hash}};
    const sorted = (pipeline) => collection.aggregate(pipeline.concat({$sort: {_id: 1}})).toArray();
    const check = (pipeline) => assert.eq(expected, sorted(pipeline), tojson(pipeline));
    const unwrap = (field) => [{$unwind: field}, {$replaceRoot: {newRoot: field}}];

    Fixture.inEachEngine((isSlotEngineForced) => {
        if (isSlotEngineForced) {
            // 5.0 uses it for finds only, and 6.0 for groups only.
            const group = foreign.explain().aggregate([{$group: {_id: "$kind"}}]);
            const plan = tojson([foreign.find({kind: 1}).explain(), group]);
            assert(plan.includes("slotBasedPlan"), `the engine is not forced: ${plan}`);
        }

        check([project]);
        check([{$addFields: {hash}}, {$project: {hash: 1}}]);
        check([{$replaceRoot: {newRoot: {_id: "$_id", hash}}}]);
        check([{$group: {_id: "$_id", hash: {$first: hash}}}]);
        check([{$group: {_id: hash, id: {$min: "$_id"}}}, {$project: {_id: "$id", hash: "$_id"}}]);
        check([
            {$match: {kind: {$gte: 0}}},
            project,
            {$group: {_id: "$_id", hash: {$max: "$hash"}}},
        ]);
        check([{$project: {hash: {$let: {vars: {all: "$$ROOT"}, in: hashOf("$$all")}}}}]);
        check([
            {$project: {hash: {$map: {input: ["$$ROOT"], in: hashOf("$$this")}}}},
            {$unwind: "$hash"},
        ]);
        check([{$facet: {rows: [project], count: [{$count: "n"}]}}, ...unwrap("$rows")]);

        const from = foreign.getName();
        const byHash = [{$match: {$expr: {$eq: [hash, "$$wanted"]}}}, project];
        check([
            {$lookup: {from, let: {wanted: hash}, pipeline: byHash, as: "rows"}},
            ...unwrap("$rows"),
        ]);
        // The server caches the start of a sub-pipeline that does not depend on the outer document.
        const ofOuter = [{$limit: 1}, {$project: {_id: "$$outer._id", hash: hashOf("$$outer")}}];
        check([
            {$lookup: {from, let: {outer: "$$ROOT"}, pipeline: ofOuter, as: "rows"}},
            ...unwrap("$rows"),
        ]);

        const filter = {$expr: {$eq: [hash, expected[7].hash]}};
        assert.eq(
            [7],
            sorted([{$match: filter}]).map((row) => row._id),
        );
        assert.eq(
            [7],
            collection.find(filter).map((row) => row._id),
        );
        assert.eq([7], collection.distinct("_id", filter));
        assert.eq(1, collection.count(filter));

        Fixture.since(4.4, "$unionWith and expressions in find projections", () => {
            check([
                {$match: {_id: -1}},
                {$unionWith: {coll: collection.getName(), pipeline: [project]}},
            ]);
            assert.eq(expected, collection.find({}, {hash}).sort({_id: 1}).toArray());
            assert.eq(expected[3], collection.findOne({_id: 3}, {hash}));
        });
        Fixture.since(5.0, "$setWindowFields", () => {
            const output = {hash: {$max: hash, window: {documents: [0, 0]}}};
            check([{$setWindowFields: {sortBy: {_id: 1}, output}}, {$project: {hash: 1}}]);
        });

        const updated = Fixture.collection("updated", documents);
        assert.commandWorked(updated.updateMany({}, [{$set: {hash}}]));
        assert.eq(expected, updated.find({}, {hash: 1}).sort({_id: 1}).toArray());
        const ofItem = {$expr: {$eq: [hashOf("$item"), Reference.hash(documents[5].item)]}};
        assert.eq(1, updated.deleteMany(ofItem).deletedCount);
        assert.eq(null, updated.findOne({_id: 5}));

        collection.aggregate([project, {$out: "saved"}]);
        assert.eq(expected, db.saved.find().sort({_id: 1}).toArray());
    });
})();
