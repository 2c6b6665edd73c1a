//! Cuts a collection into pieces, so that no one query reads much of it.

use std::iter;

use anyhow::Context;

use super::replicas::{Replicas, Size};
use super::roster::{ByMember, MemberId};
use crate::endpoint::{Part, Table};

/// The most that a piece holds. It is read in seconds, well within a server's history.
const PIECE: Size = Size { documents: 500_000, bytes: 256 << 20 };
/// The largest collection that is ever read whole at a snapshot. A server keeps every version of
/// its documents for as long as such a read lasts.
const LARGEST_AT_ONCE: Size = Size { documents: 10 * PIECE.documents, bytes: 10 * PIECE.bytes };

/// A range of a collection, or all of it.
#[derive(Clone)]
pub struct Piece {
    pub part: Part,
    /// About how many documents it has, whatever the filter.
    pub documents: u64,
}

impl Piece {
    pub fn whole(replicas: &Replicas) -> Self {
        Self { part: Part::WHOLE, documents: replicas.size().documents }
    }
}

/// The pieces that cover a collection.
pub fn plan(replicas: &Replicas) -> Vec<Piece> {
    if !replicas.has_documents_to_compare() {
        return Vec::new();
    }
    cut(replicas, &replicas.tables, Piece::whole(replicas), piece_count(replicas))
}

/// What to read for a planned piece, now that its turn has come. The last one has no upper bound,
/// so it has taken all the ascending inserts since the plan, and may have to be cut again.
pub fn refine(replicas: &Replicas, planned: &Piece) -> Vec<Piece> {
    let mut piece = planned.clone();
    if !matches!(piece.part, Part::Range(_, None)) || !replicas.has_documents_to_compare() {
        return vec![piece];
    }
    let (earlier_documents, earlier_count) = (replicas.size().documents, piece_count(replicas));
    let tables = replicas.open_unfiltered(largest_member(replicas).as_slice());
    piece.documents += replicas.size().documents - earlier_documents;
    let mut pieces = cut(replicas, &tables, piece, 1 + piece_count(replicas) - earlier_count);
    // The new last piece goes first, before it can grow in turn.
    pieces.reverse();
    pieces
}

/// Whether a read of the whole collection must be live and streamed, since one query at a snapshot
/// would break the rate limit, or hold a server's history for too long.
pub fn is_too_large_at_once(replicas: &Replicas) -> bool {
    let Size { documents, bytes } = replicas.size();
    documents > allowance(replicas).min(LARGEST_AT_ONCE.documents) || bytes > LARGEST_AT_ONCE.bytes
}

/// Cuts a piece into about that many, if the collection can be read in ranges.
fn cut(
    replicas: &Replicas,
    tables: &ByMember<Box<dyn Table + '_>>,
    piece: Piece,
    count: u64,
) -> Vec<Piece> {
    let orders = Vec::from_iter(replicas.facts().map(|facts| &facts.key_order));
    let has_one_order = orders.iter().all(|order| order.is_some() && *order == orders[0]);
    let should_cut = count > 1 && has_one_order && !replicas.keeps_order();
    let (Part::Range(from, to), true) = (piece.part.clone(), should_cut) else {
        return vec![piece];
    };
    let member = largest_member(replicas).filter(|member| tables.contains_key(member));
    let split = replicas.ask(member.as_slice(), |member, _| {
        tables[&member].served().context("it is not on a server")?.split(&piece.part, count)
    });
    let bounds = Vec::from_iter(split.into_values().flatten().map(Some));
    replicas.findings.lock().was_cut |= !bounds.is_empty();
    let documents = piece.documents.div_ceil(bounds.len() as u64 + 1);
    let ranges = iter::once(from).chain(bounds.clone()).zip(bounds.into_iter().chain([to]));
    ranges.map(|(from, to)| Piece { part: Part::Range(from, to), documents }).collect()
}

fn largest_member(replicas: &Replicas) -> Option<MemberId> {
    replicas.members().into_iter().max_by_key(|member| replicas.tables[member].facts().documents)
}

/// How many pieces the collection's size makes.
fn piece_count(replicas: &Replicas) -> u64 {
    let chosen = replicas.roster.settings().range_size.map_or(PIECE.documents, |size| size.get());
    let Size { documents, bytes } = replicas.size();
    documents.div_ceil(chosen.min(allowance(replicas))).max(bytes.div_ceil(PIECE.bytes)).max(1)
}

/// The most documents that one worker may read without a pause: its share of a second's limit.
fn allowance(replicas: &Replicas) -> u64 {
    let settings = replicas.roster.settings();
    settings
        .rate_limit
        .map_or(u64::MAX, |limit| limit.get().div_ceil(settings.workers.get() as u64))
}
