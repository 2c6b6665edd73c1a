//! Numbers and flags, as a server reads them.

use bson::Bson;
use bson::spec::ElementType;

use super::node::Node;
use crate::model::{Value, number};

/// The number in the first of int, long, double and decimal that holds its value exactly. Anything
/// else stays as it is.
pub fn by_value(node: Node) -> Node {
    let normal = node.leaf().and_then(|value| number::normal_form(value.borrowed()));
    normal.map_or(node, Node::Leaf)
}

/// [`by_value`] for every number in a value. A query compares numbers so at any depth.
pub fn all_by_value(node: Node) -> Node {
    match node {
        Node::Leaf(_) => by_value(node),
        Node::Object(_) => node.map_fields(|_, field| all_by_value(field)),
        Node::Array(_) => node.map_items(all_by_value),
    }
}

/// [`by_value`], but only for a number that is exactly an int. A server rounds other divisors in a
/// way that depends on their type.
pub fn divisor(node: Node) -> Node {
    Some(by_value(node.clone())).filter(|it| it.kind() == ElementType::Int32 as u8).unwrap_or(node)
}

/// An int if it fits, and otherwise a long.
pub fn integer(number: i64) -> Node {
    i32::try_from(number).map_or_else(|_| Node::of(number), Node::of)
}

/// The double that is nearest to a number of any type.
pub fn approximate(node: &Node) -> Option<f64> {
    match parse(node)? {
        Bson::Decimal128(decimal) => decimal.to_string().parse().ok(),
        _ => node.leaf()?.number(),
    }
}

/// The integer that a server makes of a number: it truncates a double, and rounds a decimal.
/// NaN has none.
pub fn whole(node: &Node) -> Option<i64> {
    let number = approximate(node).filter(|number| !number.is_nan())?;
    Some(match parse(node)? {
        Bson::Int64(long) => long,
        Bson::Decimal128(_) => number.round_ties_even() as i64,
        _ => number as i64,
    })
}

/// A number as [`whole`] gives it. Anything else stays as it is.
pub fn to_whole(node: Node) -> Node {
    whole(&node).map_or(node, integer)
}

/// Whether a server takes it for true. 4.2 stores whatever it was given, such as a driver's null.
pub fn is_true(node: &Node) -> bool {
    match parse(node) {
        Some(Bson::Boolean(false) | Bson::Null | Bson::Undefined) => false,
        _ => !by_value(node.clone()).is(0),
    }
}

/// A flag that is off unless present: true, or nothing.
pub fn flag(node: &Node) -> Option<Node> {
    is_true(node).then(|| Node::of(true))
}

/// Parses a scalar. Nothing here needs more, and the `bson` crate does not limit its recursion.
fn parse(node: &Node) -> Option<Bson> {
    let is_scalar =
        |value: &&Value| !value.is_nested() && !value.is(ElementType::JavaScriptCodeWithScope);
    node.leaf().filter(is_scalar)?.parse()
}

#[cfg(test)]
mod tests {
    use bson::Decimal128;

    use super::*;

    fn decimal(text: &str) -> Node {
        Node::of(text.parse::<Decimal128>().unwrap())
    }

    #[test]
    fn numbers_are_equal_just_when_their_values_are() {
        const EXACT: i64 = 1 << 53;
        let groups = [
            vec![Node::of(5), Node::of(5_i64), Node::of(5.0), decimal("5.00"), decimal("0.5E1")],
            vec![Node::of(0), Node::of(-0.0), decimal("-0.00"), decimal("0E+100")],
            vec![Node::of(-500), decimal("-5E+2")],
            vec![Node::of(0.5), decimal("0.50")],
            vec![Node::of(0.1)],
            vec![decimal("0.1"), decimal("0.100")],
            vec![Node::of(EXACT), Node::of(EXACT as f64), decimal("9007199254740992")],
            vec![Node::of(EXACT + 1), decimal("9007199254740993.0")],
            vec![Node::of(i64::MAX)],
            vec![Node::of(i64::MAX as f64), decimal("9223372036854775808")],
            vec![Node::of(i64::MIN), Node::of(i64::MIN as f64)],
            vec![Node::of(f64::NAN), Node::of(-f64::NAN), decimal("NaN")],
            vec![Node::of(f64::INFINITY), decimal("Infinity")],
            vec![Node::of(f64::NEG_INFINITY), decimal("-Infinity")],
            vec![decimal("1E+400"), decimal("10E+399")],
            vec![decimal("1E-400")],
            vec![Node::of("5")],
            vec![Node::of(true)],
        ];
        let all = || groups.iter().enumerate().flat_map(|(n, it)| it.iter().map(move |it| (n, it)));
        for (group_a, a) in all() {
            for (group_b, b) in all() {
                let is_equal = by_value(a.clone()) == by_value(b.clone());
                assert_eq!(is_equal, group_a == group_b, "{} {}", a.to_value(), b.to_value());
            }
        }
    }

    #[test]
    fn a_long_equals_its_double_only_if_that_is_exact() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let long = random.i64(..) >> random.u32(..64);
            let normal = by_value(Node::of(long));
            let is_exact = long as f64 as i128 == i128::from(long);
            assert_eq!(by_value(Node::of(long as f64)) == normal, is_exact, "{long}");
            assert_eq!(by_value(decimal(&format!("{long}.000"))), normal);
            assert_ne!(by_value(decimal(&format!("{long}.00000000001"))), normal);
        }
    }

    #[test]
    fn a_flag_is_off_whenever_a_server_takes_it_to_be() {
        let (null, undefined) = (bson::RawBson::Null, bson::RawBson::Undefined);
        for off in [Node::of(null), Node::of(undefined), decimal("-0.00"), Node::of(0.0)] {
            assert!(!is_true(&off));
        }
        for on in [decimal("1E-400"), Node::of(""), Node::of(f64::NAN), Node::Object(Vec::new())] {
            assert!(is_true(&on));
        }
    }
}
