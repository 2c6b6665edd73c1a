// A secondary gives the primary's hashes, and receives the result of an update that computes one.
load("jstests/libs/fixture.js");

(function () {
    "use strict";

    const documents = Fixture.documents(10);
    const collection = Fixture.collection("replicated", documents);
    const {hosts, primary} = db.isMaster();
    const writeConcern = {w: hosts.length};
    assert.commandWorked(
        collection.updateMany({}, [{$set: {kind: hashOf("$item")}}], {writeConcern}),
    );

    const connection = new Mongo(hosts.find((host) => host !== primary));
    connection.setReadPref("secondary");
    assert(connection.adminCommand({isMaster: 1}).secondary);
    const copy = connection.getCollection(collection.getFullName());

    const ofItems = documents.map((document) => Reference.hash(document.item));
    assert.eq(ofItems, Fixture.evaluate(copy, hashOf("$item")));
    assert.eq(ofItems, Fixture.evaluate(copy, "$kind"));
    assert.eq(
        Fixture.evaluate(collection, hashOf("$$ROOT")),
        Fixture.evaluate(copy, hashOf("$$ROOT")),
    );
})();
