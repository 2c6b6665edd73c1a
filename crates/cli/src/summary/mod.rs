//! Keeps the text of `verify` and `status` readable, however many collections and differences there
//! are. What fits a screen is listed in full, and the rest is summed up. JSON leaves nothing out.

mod causes;
mod differences;
mod remarks;
mod rows;

use bsonhash_verify::model::Namespace;

pub use self::differences::{Differences, Summary};
pub use self::remarks::{at_most, shared_by};
pub use self::rows::{Attention, rows};

/// The most rows or lines that a part of a report lists before it is summed up.
pub const SCREENFUL: usize = 20;
/// How many are listed of things that are summed up, and that matter less than differences.
pub const HANDFUL: usize = 5;

/// A database's name on the source, and on the target.
type Databases = (String, String);

/// A collection's part of a report or a status.
pub trait Collection {
    /// Its name on the source, and on the target if that is another.
    fn names(&self) -> (&Namespace, Option<&Namespace>);

    /// How much its state asks of the reader. Each state has its own.
    fn attention(&self) -> Attention;

    /// How many differences it has, and then how many documents. The largest are listed first.
    fn size(&self) -> (u64, u64);
}

fn databases((source, target): (&Namespace, Option<&Namespace>)) -> Databases {
    (source.database.clone(), target.unwrap_or(source).database.clone())
}
