// The operator sees a transaction's own writes, and cannot enter a validator through one.
load("jstests/libs/fixture.js");

(function () {
    "use strict";

    const outside = Fixture.collection("accounts", [{_id: 0}]);
    assert.commandWorked(outside.insert({_id: 1}, {writeConcern: {w: "majority"}}));
    const session = db.getMongo().startSession();
    const database = session.getDatabase(db.getName());
    const hashes = (collection) => Fixture.evaluate(collection, hashOf("$$ROOT"));
    const [before, after] = [
        [0, 1],
        [0, 1, 2],
    ].map((ids) => ids.map((_id) => Reference.hash({_id})));

    session.startTransaction();
    assert.commandWorked(database.accounts.insert({_id: 2}));
    assert.eq(after, hashes(database.accounts));
    assert.eq(before, hashes(outside));
    assert.commandWorked(session.commitTransaction_forTesting());
    assert.eq(after, hashes(outside));

    Fixture.since(4.4, "creating a collection in a transaction", () => {
        session.startTransaction();
        assert.commandFailedWithCode(
            database.runCommand({create: "checked", validator: {$expr: hashOf("$$ROOT")}}),
            ErrorCodes.QueryFeatureNotAllowed,
        );
        session.abortTransaction_forTesting();
    });
})();
