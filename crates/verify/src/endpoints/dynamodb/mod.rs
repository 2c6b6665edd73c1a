//! A region's DynamoDB tables as the source of a MongoDB database that NimoShake filled.

pub(crate) mod conversion;
pub(crate) mod item;
mod reply;
mod request;
mod scan;

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use aws_config::Region;
use aws_sdk_dynamodb::{Client, config};

use self::conversion::Conversion;
use self::item::KeySchema;
use self::reply::ByteCounter;
use self::request::Requests;
use self::scan::Items;
use super::aws::gather::Readers;
use super::stores::DYNAMODB_SCHEME;
use super::{DynamoDbSettings, Endpoints, MongoSettings, aws};
use crate::endpoint::normalized::Normalized;
use crate::endpoint::{Content, Disclosure, Endpoint, Facts, Listing, Reading, Table};
use crate::model::{Namespace, Settings, Side, Sides};
use crate::runtime::{Machine, Throttle};

const NEVER_COMPARED: &str = "indexes, table and collection settings, field order, the order \
    within sets, and the _id that MongoDB generated";

/// Connects to the tables at `dynamodb://REGION`, and to the database of a MongoDB URI.
pub fn connect(
    addresses: &Sides<String>,
    mongo: &MongoSettings,
    dynamodb: &DynamoDbSettings,
    settings: &Settings,
) -> Result<Endpoints> {
    let target = super::connect(&addresses.target, mongo).context(Side::Target)?;
    let database = target
        .database()
        .context("name the database that holds the tables, as in mongodb://HOST/DATABASE")
        .context(Side::Target)?;
    let source =
        Tables::connect(&addresses.source, database, dynamodb, settings, mongo.stall_timeout)
            .context(Side::Source)?;
    Ok(Sides { source: Arc::new(source), target })
}

struct Tables {
    client: Client,
    requests: Requests,
    region: String,
    /// The target's, since tables are in none.
    database: String,
    settings: DynamoDbSettings,
    /// Paces every item that is read or counted, in any table, even if it is not compared.
    throttle: Throttle,
    clock: Machine,
    readers: Readers,
}

impl Tables {
    fn connect(
        address: &str,
        database: &str,
        dynamodb: &DynamoDbSettings,
        settings: &Settings,
        stall_timeout: Duration,
    ) -> Result<Self> {
        let region = address.trim_start_matches(DYNAMODB_SCHEME).trim_end_matches('/');
        ensure!(
            region.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'-'),
            "expected dynamodb://REGION; choose tables with --include, and another endpoint with \
             AWS_ENDPOINT_URL"
        );
        let mut loader = aws::configuration();
        if !region.is_empty() {
            loader = loader.region(Region::new(region.to_owned()));
        }
        let configuration = aws::wait(loader.load());
        let region = configuration.region().context("name a region, as in dynamodb://us-east-1")?;
        // A round of pages is then about a second's allowance.
        let share = settings.rate_limit.map(|it| it.get().div_ceil(settings.workers.get() as u64));
        let paced = share.and_then(|it| NonZeroU32::new(it.try_into().ok()?));
        let client = config::Builder::from(&configuration).interceptor(ByteCounter);
        let clock = Machine::default();
        Ok(Self {
            client: Client::from_conf(client.build()),
            requests: Requests::new(stall_timeout),
            region: region.to_string(),
            database: database.into(),
            settings: DynamoDbSettings {
                page_size: dynamodb.page_size.into_iter().chain(paced).min(),
                ..dynamodb.clone()
            },
            throttle: Throttle::new(settings.rate_limit, &clock),
            clock,
            readers: Readers::new(settings.workers.get()),
        })
    }
}

impl Endpoint for Tables {
    fn describe(&self) -> String {
        format!("DynamoDB in {}", self.region)
    }

    fn database(&self) -> Option<&str> {
        Some(&self.database)
    }

    fn databases(&self) -> Result<Vec<String>> {
        Ok(vec![self.database.clone()])
    }

    fn list(&self, database: &str) -> Result<Vec<Listing>> {
        let (mut listings, mut after) = (Vec::new(), None);
        loop {
            let list = self.client.list_tables().set_exclusive_start_table_name(after);
            let page = self.requests.send("ListTables", None, || list.clone().send())?;
            listings.extend(page.table_names().iter().map(|name| Listing {
                namespace: Namespace::new(database, name),
                content: Content::Documents,
                record: Vec::new(),
            }));
            after = page.last_evaluated_table_name;
            if after.is_none() {
                return Ok(listings);
            }
        }
    }

    fn open(&self, listing: &Listing, reading: &Reading) -> Result<Box<dyn Table + '_>> {
        ensure!(reading.filter.is_none(), "DynamoDB cannot apply a MongoDB query");
        let name = listing.namespace.collection.clone();
        let describe = self.client.describe_table().table_name(&name);
        let table =
            self.requests.send("DescribeTable", Some(&name), || describe.clone().send())?.table;
        let table = table.context("DynamoDB did not describe the table")?;
        let figure = |it: Option<i64>| it.unwrap_or(0).unsigned_abs();
        let facts = Facts {
            documents: figure(table.item_count),
            bytes: figure(table.table_size_bytes),
            // Every reading is paid for.
            read_once: true,
            ..Facts::default()
        };
        let items =
            Items { tables: self, name, key: KeySchema::of(&table)?, estimate: facts.documents };
        let form = Conversion::new(&self.settings, items.key.clone(), &items.first_page()?)?;
        Ok(Box::new(Normalized::new(items, Side::Source, Arc::new(form), &reading.rules, facts)))
    }

    fn disclosure(&self) -> Disclosure {
        let scope = Some(Conversion::describe(&self.settings));
        Disclosure { remarks: Vec::new(), scope, never_compared: Some(NEVER_COMPARED) }
    }
}
