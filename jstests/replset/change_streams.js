// A change stream can hash and filter on its events' documents.
load("jstests/libs/fixture.js");

(function () {
    "use strict";

    const collection = Fixture.collection("watched", [{_id: -1}]);
    const documents = Fixture.documents(5);
    const hash = hashOf("$fullDocument");
    const all = collection.watch([{$addFields: {hash}}]);
    const filtered = collection.watch([
        {$match: {$expr: {$eq: [hash, Reference.hash(documents[3])]}}},
    ]);
    function next(stream) {
        assert.soon(() => stream.hasNext());
        return stream.next();
    }

    for (const document of documents) {
        assert.commandWorked(collection.insert(document));
        assert.eq(Reference.hash(document), next(all).hash);
    }
    assert.eq({_id: 3}, next(filtered).documentKey);

    assert.commandWorked(collection.remove({_id: 0}));
    assert.eq(null, next(all).hash);

    // The server stores `_id` first, but the event may keep the replacement's order. The hash is
    // then the event's, not the stored document's.
    assert.commandWorked(
        collection.runCommand("update", {updates: [{q: {_id: 1}, u: {a: 1, _id: 1}}]}),
    );
    const replaced = next(all);
    assert.eq(Reference.hash(replaced.fullDocument), replaced.hash);
    assert.eq(Reference.hash({_id: 1, a: 1}), Fixture.evaluate(collection, hashOf("$$ROOT"))[1]);
})();
