// Shards hash their own documents, and mongos can hash what it merges.
load("jstests/libs/fixture.js");

(function () {
    "use strict";

    const documents = Fixture.documents(40);
    const collection = Fixture.collection("spread", documents);
    for (const shard of Fixture.mongods()) {
        assert.gt(shard.getCollection(collection.getFullName()).count(), 0);
    }
    const project = {$project: {hash: hashOf("$$ROOT")}};
    const split = (pipeline) => collection.explain().aggregate(pipeline).splitPipeline;

    const digest = split([{$group: {_id: null, digest: {$sum: termOf("$$ROOT")}}}]);
    assert(tojson(digest.shardsPart).includes("$bsonHashTerm"), tojson(digest));
    assert(!tojson(digest.mergerPart).includes("$bsonHashTerm"), tojson(digest));

    const afterMerge = [{$sort: {_id: 1}}, {$limit: 100}, project];
    assert(tojson(split(afterMerge).mergerPart).includes("$bsonHash"));
    assert.eq(
        documents.map(Reference.hash),
        collection.aggregate(afterMerge).map((row) => row.hash),
    );

    // mongos reads a field with one of these names as its own bookkeeping, so such a document keeps
    // its hash only on the shard.
    Fixture.since(5.0, "storing a name that starts with $", () => {
        const awkward = ["$sortKey", "$textScore", "$randVal"].map((name, _id) => ({
            _id,
            [name]: 1,
        }));
        const stored = Fixture.collection("awkward", awkward);
        assert.eq(awkward.map(Reference.hash), Fixture.evaluate(stored, hashOf("$$ROOT")));
    });
})();
