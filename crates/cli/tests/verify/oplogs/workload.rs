//! Seeded random writes of every kind, on few keys and paths so that they meet.

use bson::{Bson, Document, bson, doc};
use fastrand::Rng;
use mongodb::sync::ClientSession;

use crate::support::Place;

/// More than `mongodump` gets in its first batch, so that writes fall in the middle of a scan.
const DOCUMENTS: i32 = 130;
/// Long enough that a server logs an update as a diff, and not as a replacement.
const PADDING: usize = 200;

pub struct Workload {
    place: Place,
    random: Rng,
    /// How many documents the capped collections were given.
    logged: i32,
}

impl Workload {
    /// Fills an empty database.
    pub fn new(place: Place, seed: u64) -> Self {
        place.database.drop().run().unwrap();
        place.run(doc! { "create": "by_count", "capped": true, "size": 1 << 20, "max": 12 });
        place.run(doc! { "create": "by_size", "capped": true, "size": 4096 });
        place.run(doc! { "create": "brief" });
        let mut workload = Self { place, random: Rng::with_seed(seed), logged: 0 };
        let documents = workload.documents();
        workload.place.collection("c").insert_many(documents).run().unwrap();
        (0..20).for_each(|_| workload.append());
        workload.write(30);
        workload
    }

    /// What the collection `c` starts with.
    pub fn documents(&mut self) -> Vec<Document> {
        Vec::from_iter((0..DOCUMENTS).map(|id| self.document(id.into())))
    }

    pub fn write(&mut self, count: usize) {
        for _ in 0..count {
            match self.random.u8(..40) {
                0 => self.transaction(),
                1 => self.redefine(),
                2..6 => self.append(),
                _ => {
                    let collection = self.pick(&["c", "c", "c", "c", "brief"]);
                    let command = self.command(collection);
                    // A duplicate key or a path that cannot be made is a write error, and no failure.
                    self.place.run(command);
                }
            }
        }
    }

    fn command(&mut self, collection: &str) -> Document {
        let id = self.id();
        let update = match self.random.u8(..20) {
            0 | 1 => {
                let ids = [id, self.id(), self.id()];
                let documents = Vec::from_iter(ids.map(|id| self.document(id)));
                return doc! { "insert": collection, "documents": documents, "ordered": false };
            }
            2 => {
                let query = doc! { "_id": { "$in": [id, self.id()] } };
                return doc! { "delete": collection, "deletes": [{ "q": query, "limit": 0 }] };
            }
            3 => self.document(id.clone()).into(),
            4 => {
                bson!([{ "$unset": self.name() }, { "$set": { self.name(): { "$literal": self.value(2) } } }])
            }
            5 => {
                bson!([{ "$set": { "a": { "$cond": [{ "$isArray": "$a" }, { "$slice": ["$a", 1] }, "$b"] } } }])
            }
            6 => bson!({ "$push": { self.path(): { "$each": [self.value(1), self.value(1)] } } }),
            7 => bson!({ "$pop": { self.path(): self.pick(&[1, -1]) } }),
            8 => bson!({ "$inc": { self.path(): 1 } }),
            9 => bson!({ "$rename": { self.name(): self.path() } }),
            10..13 => {
                bson!({ "$unset": { self.path(): 1 }, "$set": { self.path(): self.value(2) } })
            }
            _ => bson!({ "$set": { self.path(): self.value(2), self.path(): self.value(1) } }),
        };
        let statement =
            doc! { "q": { "_id": id }, "u": update, "upsert": self.random.u8(..4) == 0 };
        doc! { "update": collection, "updates": [statement] }
    }

    /// A transaction that may be prepared, and then commits or aborts.
    fn transaction(&mut self) {
        let mut session = self.place.client.start_session().run().unwrap();
        session.start_transaction().run().unwrap();
        for _ in 0..self.random.u8(1..8) {
            let (id, path, value) = (self.id(), self.name(), self.value(2));
            let collection = self.place.collection("c");
            let update =
                collection.update_one(doc! { "_id": id }, doc! { "$set": { path: value } });
            update.upsert(true).session(&mut session).run().unwrap();
        }
        let admin = self.place.client.database("admin");
        let run = |session: &mut ClientSession, mut command: Document| {
            command.insert("writeConcern", doc! { "w": "majority" });
            admin.run_command(command).session(session).run().unwrap()
        };
        let mut end = doc! { "commitTransaction": 1 };
        if self.random.bool() {
            let prepared = run(&mut session, doc! { "prepareTransaction": 1 });
            end.insert("commitTimestamp", prepared.get("prepareTimestamp"));
        }
        run(
            &mut session,
            if self.random.u8(..3) == 0 {
                doc! { "abortTransaction": 1 }
            } else {
                end
            },
        );
    }

    /// Adds to both capped collections, which are soon full, and updates a recent document.
    fn append(&mut self) {
        self.logged += 1;
        for name in ["by_count", "by_size"] {
            // The keys fall, so that stored order is not that of the keys.
            let text = "x".repeat(self.random.usize(..600));
            let collection = self.place.collection(name);
            collection
                .insert_one(doc! { "_id": -self.logged, "n": 0, "text": text })
                .run()
                .unwrap();
            let recent = doc! { "_id": self.random.i32(0..4) - self.logged };
            collection.update_one(recent, doc! { "$inc": { "n": 1 } }).run().unwrap();
        }
    }

    fn redefine(&mut self) {
        let (name, level) = (self.name(), self.pick(&["off", "moderate", "strict"]));
        let index = doc! { "name": name, "key": { format!("indexed_{name}"): 1 } };
        let commands = match self.random.u8(..4) {
            0 => {
                vec![doc! { "drop": "brief" }, doc! { "create": "brief", "validationLevel": level }]
            }
            1 => vec![doc! { "collMod": "c", "validationLevel": level }],
            2 => vec![doc! { "createIndexes": self.pick(&["c", "brief"]), "indexes": [index] }],
            _ => vec![doc! { "dropIndexes": "c", "index": "*" }],
        };
        commands.into_iter().for_each(|command| drop(self.place.run(command)));
    }

    /// One of a few keys from both ends of a collection, in any of the forms that a server holds equal.
    fn id(&mut self) -> Bson {
        let number = self.random.i32(0..8) + self.pick(&[0, DOCUMENTS - 4]);
        match self.random.u8(..8) {
            0 => f64::from(number).into(),
            1 => Bson::Decimal128(format!("{number}.0").parse().unwrap()),
            _ => number.into(),
        }
    }

    fn document(&mut self, id: Bson) -> Document {
        let mut document = doc! { "_id": id, "padding": "x".repeat(PADDING) };
        document.extend(self.object(3));
        document
    }

    fn object(&mut self, depth: u8) -> Document {
        (0..self.random.u8(..5)).map(|_| (self.name().into(), self.value(depth - 1))).collect()
    }

    fn value(&mut self, depth: u8) -> Bson {
        match self.random.u8(..if depth == 0 { 3 } else { 9 }) {
            0 => self.random.i32(0..3).into(),
            1 => self.name().into(),
            2 => self.pick(&[Bson::Null, Bson::Double(1.0)]),
            3..6 => self.object(depth).into(),
            _ => (0..self.random.u8(..4)).map(|_| self.value(depth - 1)).collect(),
        }
    }

    fn name(&mut self) -> &'static str {
        self.pick(&["a", "b", "c", "d"])
    }

    fn path(&mut self) -> String {
        let mut path = self.name().to_owned();
        for _ in 0..self.random.u8(..3) {
            path = format!("{path}.{}", self.pick(&["a", "b", "0", "1", "4"]));
        }
        path
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())].clone()
    }
}
