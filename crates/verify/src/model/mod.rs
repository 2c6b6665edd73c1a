//! Values, the description of a comparison, the report and the verdict. Every other module builds
//! on these, and they depend on no store.

pub(crate) mod acceptance;
mod comparison;
pub(crate) mod expiry;
pub(crate) mod namespace;
mod namespace_rule;
pub(crate) mod number;
mod pattern;
mod provenance;
pub mod raw;
mod remark;
pub mod report;
mod rules;
mod sides;
pub(crate) mod tool_data;
mod value;
pub mod verdict;

pub use acceptance::{Acceptance, ListedKeys, Subject, Tolerance};
pub use comparison::{Aspect, Comparison, Depth, Settings};
pub(crate) use comparison::{Description, Mismatch};
pub use namespace::{Namespace, Selection};
pub use namespace_rule::{Criteria, NamespaceRule};
pub use pattern::{Pattern, Rename};
pub use provenance::{LeftOut, Provenance, source_tag};
pub use remark::{Code, Level, Remark, Remarks};
pub use rules::Rules;
pub use sides::{Side, Sides};
pub use value::Value;
