//! Measures DynamoDB's replies for the log of requests.

use std::cell::Cell;

use aws_sdk_dynamodb::config::interceptors::AfterDeserializationInterceptorContextRef;
use aws_sdk_dynamodb::config::{ConfigBag, Intercept, RuntimeComponents};
use aws_sdk_dynamodb::error::BoxError;
use aws_sdk_dynamodb::operation::batch_get_item::BatchGetItemOutput;
use aws_sdk_dynamodb::operation::describe_table::DescribeTableOutput;
use aws_sdk_dynamodb::operation::list_tables::ListTablesOutput;
use aws_sdk_dynamodb::operation::scan::ScanOutput;

use crate::request_log::Outcome;

thread_local! {
    /// The size of the last reply on this thread. Each worker polls its own request.
    static BYTES: Cell<usize> = const { Cell::new(0) };
}

/// Notes the size of each reply, which the SDK's outputs do not keep.
#[derive(Debug)]
pub struct ByteCounter;

impl Intercept for ByteCounter {
    fn name(&self) -> &'static str {
        "ByteCounter"
    }

    fn read_after_deserialization(
        &self,
        context: &AfterDeserializationInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        BYTES.set(context.response().body().bytes().map_or(0, <[u8]>::len));
        Ok(())
    }
}

/// The output of one of the SDK's operations.
pub trait Reply {
    fn item_count(&self) -> usize {
        0
    }

    /// Its size, if it is the last reply that this thread received.
    fn measure(&self) -> Outcome {
        Outcome::Received { bytes: BYTES.get(), documents: self.item_count() }
    }
}

impl Reply for ListTablesOutput {}

impl Reply for DescribeTableOutput {}

impl Reply for ScanOutput {
    fn item_count(&self) -> usize {
        self.items().len()
    }
}

impl Reply for BatchGetItemOutput {
    fn item_count(&self) -> usize {
        self.responses.iter().flatten().map(|(_, items)| items.len()).sum()
    }
}
