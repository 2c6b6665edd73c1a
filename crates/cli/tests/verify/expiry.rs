//! Documents that expire under a TTL rule.
