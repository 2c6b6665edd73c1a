// Query settings store their query, so they cannot use the operator either.
load("jstests/libs/fixture.js");

Fixture.since(8.0, "query settings", () => {
    "use strict";

    const collection = Fixture.collection("tuned", [{_id: 0}]).getName();
    const match = {$expr: {$ne: [hashOf("$$ROOT"), null]}};
    for (const query of [
        {find: collection, filter: match},
        {distinct: collection, key: "a", query: match},
        {aggregate: collection, pipeline: [{$group: {_id: termOf("$$ROOT")}}], cursor: {}},
    ]) {
        query.$db = db.getName();
        assert.commandFailedWithCode(
            db.adminCommand({setQuerySettings: query, settings: {queryFramework: "classic"}}),
            ErrorCodes.QueryFeatureNotAllowed,
        );
    }
    assert.eq(
        [],
        db
            .getSiblingDB("admin")
            .aggregate([{$querySettings: {}}])
            .toArray(),
    );
});
