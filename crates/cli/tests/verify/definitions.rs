//! Definitions that the standard tools and newer servers rewrite.
