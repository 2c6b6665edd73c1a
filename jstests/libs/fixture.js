/** What lets one test run on every series, through mongos or not. */
load("jstests/libs/reference.js");

const hashOf = (input, options) => ({
    $bsonHash: Object.assign({input, algorithm: "fnv1a_64"}, options),
});
const termOf = (input, options) => ({$bsonHashTerm: hashOf(input, options).$bsonHash});

const Fixture = (function () {
    "use strict";

    const isMongos = db.isMaster().msg === "isdbgrid";
    const [major, minor] = db.version().split(".").map(Number);
    const series = major + minor / 10;

    /** @returns {Mongo[]} A connection to each shard's primary, or to the one server. */
    function mongods() {
        if (!isMongos) return [db.getMongo()];
        return db.adminCommand({listShards: 1}).shards.map((shard) => new Mongo(shard.host));
    }

    function withParameter(connections, parameter, action) {
        const [name] = Object.keys(parameter);
        const set = (connection, value) =>
            assert.commandWorked(connection.adminCommand({setParameter: 1, [name]: value})).was;
        const before = connections.map((connection) => set(connection, parameter[name]));
        try {
            action();
        } finally {
            for (const [i, connection] of connections.entries()) set(connection, before[i]);
        }
    }

    /** The parameter that forces the slot-based engine has had three names. */
    function slotEngineParameter() {
        const known = mongods()[0].adminCommand({getParameter: "*"});
        return [
            {internalQueryFrameworkControl: "trySbeEngine"},
            {internalQueryForceClassicEngine: false},
            {internalQueryEnableSlotBasedExecutionEngine: true},
        ].find((parameter) => Object.keys(parameter)[0] in known);
    }

    return {
        isMongos,
        series,
        mongods,
        withParameter,

        /** Runs `action` if the server is at least `first`, and otherwise says so. */
        since(first, feature, action) {
            if (series >= first) action();
            else print(`NOT RUN: ${feature} needs ${first.toFixed(1)}`);
        },

        /** Runs `action` with the default engine, then with the slot-based one forced. */
        inEachEngine(action) {
            action(false);
            this.since(5.0, "the slot-based engine", () =>
                withParameter(mongods(), slotEngineParameter(), () => action(true)),
            );
        },

        /** A new collection with `documents`, spread over the shards if there are any. */
        collection(name, documents, {sharded = isMongos} = {}) {
            const collection = db.getCollection(name);
            collection.drop();
            if (sharded) {
                assert.commandWorked(db.adminCommand({enableSharding: db.getName()}));
                const key = {_id: "hashed"};
                assert.commandWorked(
                    db.adminCommand({shardCollection: collection.getFullName(), key}),
                );
            }
            assert.commandWorked(collection.insert(documents));
            return collection;
        },

        /** `count` distinct documents that `Reference` can hash, in order of `_id`. */
        documents(count) {
            return Array.from({length: count}, (_, i) => ({
                _id: i,
                kind: NumberInt(i % 3),
                item: {size: NumberLong(i), tags: ["a", i, null], text: "x".repeat(i * 7)},
            }));
        },

        /** `expression` for each document, in order of `_id`. */
        evaluate(collection, expression) {
            const pipeline = [{$project: {value: expression}}, {$sort: {_id: 1}}];
            return collection.aggregate(pipeline).map((row) => row.value);
        },

        /** Asserts that `pipeline` fails with `code`, in words that include `text`. */
        assertFails(collection, pipeline, code, text) {
            const reply = collection.runCommand("aggregate", {pipeline, cursor: {}});
            assert.commandFailedWithCode(reply, code, tojson(pipeline));
            assert(reply.errmsg.includes(text), `"${reply.errmsg}" lacks "${text}"`);
        },
    };
})();
