//! Ranks the fields of an object: counts, for each, the earlier fields that have the same name.
//!
//! Fields are grouped as in a radix sort: by the first byte of their names, then each group by the
//! second byte, and so on. That reads each byte of a name at most once and uses no hash table, so
//! the time is linear in the size of the object however its names were chosen.

use arrayvec::ArrayVec;

use crate::element::Fields;

/// Fields that share a name keep their order in objects up to this wide. Finding repeats among any
/// number of names would take either memory or more than linear time.
pub(crate) const MAX_RANKED_FIELDS: usize = 256;

/// A field's position in its object. As an index into a `PerField`, it is always in bounds.
type Field = u8;
type PerField<T> = [T; MAX_RANKED_FIELDS];

/// Working memory for ranking. It is reused, so that a small object does not pay to clear it all.
pub(crate) struct Ranker {
    /// The offset of each field's name in the document.
    names: PerField<u32>,
    /// Links the fields of each group into a list.
    next: PerField<Option<Field>>,
    /// The head of the list of fields that have each byte. All are `None` between splits.
    buckets: [Option<Field>; 256],
    /// For each field, the one field that stands for all those of its name.
    representatives: PerField<Field>,
    ranks: PerField<u8>,
}

/// Fields whose names begin with the same `prefix_len` bytes.
struct Group {
    head: Field,
    prefix_len: u32,
}

/// Groups yet to be split. They do not overlap, and each has at least two fields.
type Pending = ArrayVec<Group, { MAX_RANKED_FIELDS / 2 }>;

impl Ranker {
    pub fn new() -> Self {
        Self {
            names: [0; _],
            next: [None; _],
            buckets: [None; _],
            representatives: [0; _],
            ranks: [0; _],
        }
    }

    /// The rank of each of `fields`, in order, or `None` if there are too many to rank.
    pub fn rank(&mut self, document: &[u8], mut fields: Fields) -> Option<&[u8]> {
        let mut count = 0;
        let mut head = None;
        // The walk will report a malformed field when it gets there.
        while let Ok(Some(element)) = fields.read(document) {
            let field = Field::try_from(count).ok()?;
            self.names[usize::from(field)] = element.start as u32 + 1;
            self.representatives[usize::from(field)] = field;
            self.next[usize::from(field)] = head.replace(field);
            count += 1;
        }

        let mut pending = Pending::new();
        self.split(document, Group { head: head?, prefix_len: 0 }, &mut pending);
        while let Some(group) = pending.pop() {
            self.split(document, group, &mut pending);
        }

        let mut seen: PerField<u8> = [0; _];
        for (rank, &representative) in self.ranks.iter_mut().zip(&self.representatives).take(count)
        {
            let seen = &mut seen[usize::from(representative)];
            *rank = *seen;
            *seen = seen.wrapping_add(1);
        }
        self.ranks.get(..count)
    }

    /// Splits `group` by the next byte of its names. The names that end there are equal.
    #[inline(always)]
    fn split(&mut self, document: &[u8], group: Group, pending: &mut Pending) {
        let mut bytes_found = ArrayVec::<u8, 256>::new();
        let mut member = Some(group.head);
        while let Some(field) = member {
            let offset = self.names[usize::from(field)] + group.prefix_len;
            let byte = document.get(offset as usize).copied().unwrap_or_default();
            let earlier = self.buckets[usize::from(byte)].replace(field);
            member = core::mem::replace(&mut self.next[usize::from(field)], earlier);
            if earlier.is_none() {
                // There is room for every value of a byte.
                let _ = bytes_found.try_push(byte);
            }
        }

        for &byte in &bytes_found {
            let Some(head) = self.buckets[usize::from(byte)].take() else { continue };
            let mut member = self.next[usize::from(head)];
            if byte == 0 {
                while let Some(field) = member {
                    self.representatives[usize::from(field)] = head;
                    member = self.next[usize::from(field)];
                }
            } else if member.is_some() {
                // `Pending` has room for every group.
                let _ = pending.try_push(Group { head, prefix_len: group.prefix_len + 1 });
            }
        }
    }
}
