// The `read` role is enough to hash, and the operator grants nothing beyond it.
load("jstests/libs/fixture.js");

(function () {
    "use strict";

    const admin = db.getSiblingDB("admin");
    admin.createUser({user: "owner", pwd: "test", roles: ["root"]});
    assert(admin.auth("owner", "test"));
    const documents = Fixture.documents(3);
    const collection = Fixture.collection("readable", documents);
    const secret = db.getSiblingDB("elsewhere").secret;
    assert.commandWorked(secret.insert({_id: 0}));
    admin.createUser({user: "reader", pwd: "test", roles: [{role: "read", db: db.getName()}]});
    admin.logout();

    const hash = hashOf("$$ROOT");
    const assertDenied = (target, pipeline) =>
        Fixture.assertFails(target, pipeline, ErrorCodes.Unauthorized, "auth");
    assertDenied(collection, [{$project: {hash}}]);

    assert(admin.auth("reader", "test"));
    assert.eq(documents.map(Reference.hash), Fixture.evaluate(collection, hash));
    assertDenied(secret, [{$project: {hash}}]);
    assertDenied(collection, [{$project: {hash}}, {$out: "copy"}]);
})();
