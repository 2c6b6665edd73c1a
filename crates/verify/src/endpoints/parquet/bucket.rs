//! Where an export's objects are: under a prefix on S3, or in a folder.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Error, Result, anyhow, ensure};
use async_trait::async_trait;
use aws_credential_types::Credentials;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};
use aws_types::service_config::ServiceConfigKey;
use bytes::Bytes;
use futures_util::TryStreamExt;
use object_store::aws::{AmazonS3Builder, AwsCredential};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{
    ClientOptions, CredentialProvider, GetOptions, ListResult, ObjectMeta, ObjectStore, RetryConfig,
};
use tokio::sync::Mutex;

use crate::endpoint::Stalled;
use crate::endpoints::aws;
use crate::endpoints::aws::deadline::Deadline;
use crate::endpoints::stores::S3_SCHEME;
use crate::request_log::{self, Outcome};

const LIST: &str = "ListObjectsV2";

pub struct Bucket {
    store: Box<dyn ObjectStore>,
    /// What the user would call the store's top.
    name: String,
    /// The export's prefix in it.
    pub root: Path,
    /// A folder on this machine has none.
    deadline: Option<Deadline>,
}

impl Bucket {
    pub fn open(address: &str, deadline: Deadline) -> Result<Self> {
        let Some(place) = address.strip_prefix(S3_SCHEME) else {
            let store = LocalFileSystem::new_with_prefix(address)?;
            let is_folder = std::path::Path::new(address).is_dir();
            ensure!(is_folder, "name the folder that holds DATABASE/COLLECTION/, and not a file");
            let name = address.trim_end_matches('/').into();
            return Ok(Self {
                store: Box::new(store),
                name,
                root: Path::default(),
                deadline: None,
            });
        };
        let (bucket, prefix) = place.split_once('/').unwrap_or((place, ""));
        let is_plain = |it: u8| it.is_ascii_alphanumeric() || b"-._".contains(&it);
        ensure!(
            !bucket.is_empty() && bucket.bytes().all(is_plain),
            "expected s3://BUCKET/PREFIX; keys come from the standard AWS configuration"
        );
        let store = Box::new(s3(bucket)?.build().map_err(plain)?);
        let name = format!("{S3_SCHEME}{bucket}");
        Ok(Self { store, name, root: Path::parse(prefix)?, deadline: Some(deadline) })
    }

    /// Whether a request has been given up since the last call, because it kept stalling.
    pub fn take_unanswered(&self) -> bool {
        self.deadline.as_ref().is_some_and(Deadline::take_unanswered)
    }

    /// What the user would call an object or a folder.
    pub fn name_of(&self, path: &Path) -> String {
        format!("{}/{path}", self.name).trim_end_matches('/').into()
    }

    /// A folder under the export's prefix.
    pub fn folder(&self, names: &[&str]) -> Result<Path> {
        Ok(Path::parse(format!("{}/{}", self.root, names.join("/")))?)
    }

    /// Every object in a folder or below it, by name.
    pub fn list(&self, folder: &Path) -> Result<Vec<ObjectMeta>> {
        let listed = self.send(LIST, folder, |request| {
            let mut listing = aws::wait(async { self.store.list(Some(folder)) });
            let mut objects = Vec::new();
            while let Some(object) = self.wait(request, listing.try_next())? {
                objects.push(object);
            }
            Ok(objects)
        });
        let mut objects = listed.with_context(|| self.cannot_list(folder))?;
        objects.sort_unstable_by(|a, b| a.location.cmp(&b.location));
        Ok(objects)
    }

    /// The folders and the objects that are right under the export's prefix.
    pub fn top(&self) -> Result<(Vec<Path>, Vec<ObjectMeta>)> {
        let list =
            |request: &str| self.wait(request, self.store.list_with_delimiter(Some(&self.root)));
        let listed =
            self.send(LIST, &self.root, list).with_context(|| self.cannot_list(&self.root))?;
        Ok((listed.common_prefixes, listed.objects))
    }

    fn cannot_list(&self, folder: &Path) -> String {
        format!("cannot list {}", self.name_of(folder))
    }

    /// Fails if the object is no longer the one that was listed.
    pub fn read(&self, object: &ObjectMeta, range: Range<u64>) -> Result<Bytes> {
        let options =
            GetOptions::new().with_range(Some(range.clone())).with_if_match(object.e_tag.clone());
        let bytes = self.send("GetObject", &object.location, |request| {
            let reply =
                self.wait(request, self.store.get_opts(&object.location, options.clone()))?;
            if self.deadline.is_none() {
                return self.wait(request, reply.bytes());
            }
            // Each piece of the body is a sign of life, so a slow download is not cut off.
            let mut bytes = Vec::with_capacity((range.end - range.start) as usize);
            let mut body = reply.into_stream();
            while let Some(piece) = self.wait(request, body.try_next())? {
                bytes.extend_from_slice(&piece);
            }
            Ok(Bytes::from(bytes))
        })?;
        ensure!(bytes.len() as u64 == range.end - range.start, "it is shorter than was listed");
        Ok(bytes)
    }

    /// Makes a request, and repeats it if it stalls. `attempt` is given the request's name.
    fn send<T: Reply>(
        &self,
        action: &str,
        path: &Path,
        attempt: impl Fn(&str) -> Result<T>,
    ) -> Result<T> {
        let request = format!("{action} on {}", self.name_of(path));
        let Some(deadline) = &self.deadline else { return attempt(&request) };
        deadline.retry(|| {
            deadline.check()?;
            let started = Instant::now();
            let reply = attempt(&request);
            let outcome = match &reply {
                Ok(reply) => reply.measure(),
                Err(error) if error.is::<Stalled>() => Outcome::Stalled,
                Err(_) => Outcome::Failed,
            };
            request_log::log(&self.name, action, path.as_ref(), started, outcome);
            reply
        })
    }

    /// Waits for a reply, or for the next piece of one.
    fn wait<T>(
        &self,
        request: &str,
        step: impl Future<Output = object_store::Result<T>>,
    ) -> Result<T> {
        match &self.deadline {
            Some(deadline) => deadline.wait(request, step)?.map_err(plain),
            None => aws::wait(step).map_err(plain),
        }
    }
}

/// What S3 sends. A listing's entries count as documents, and their names as its bytes.
trait Reply {
    fn measure(&self) -> Outcome;
}

impl Reply for Bytes {
    fn measure(&self) -> Outcome {
        Outcome::Received { bytes: self.len(), documents: 0 }
    }
}

impl Reply for Vec<ObjectMeta> {
    fn measure(&self) -> Outcome {
        measure_listing(self.iter().map(|it| &it.location))
    }
}

impl Reply for ListResult {
    fn measure(&self) -> Outcome {
        measure_listing(self.objects.iter().map(|it| &it.location).chain(&self.common_prefixes))
    }
}

fn measure_listing<'a>(names: impl Iterator<Item = &'a Path> + Clone) -> Outcome {
    let bytes = names.clone().map(|it| it.as_ref().len()).sum();
    Outcome::Received { bytes, documents: names.count() }
}

/// `object_store` reads no profiles, so the SDK finds the endpoint, the region and the keys.
fn s3(bucket: &str) -> Result<AmazonS3Builder> {
    // It fails only if a provider is installed already.
    #[allow(deprecated, reason = "the MongoDB driver uses ring too")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let configuration = aws::wait(aws::configuration().load());
    let provider = configuration.credentials_provider().context("AWS has no credentials")?;
    let mut builder = AmazonS3Builder::new()
        .with_bucket_name(bucket)
        // Its own timeout is for a whole download, and it retries in silence.
        .with_client_options(ClientOptions::new().with_timeout_disabled())
        .with_credentials(Arc::new(Keys { provider, current: Mutex::default() }))
        .with_retry(RetryConfig { retry_timeout: aws::PATIENCE, ..RetryConfig::default() });
    if let Some(region) = configuration.region() {
        builder = builder.with_region(region.as_ref());
    }
    let key = ServiceConfigKey::builder().service_id("S3");
    let key = key.env("AWS_ENDPOINT_URL").profile("endpoint_url").build()?;
    let for_s3 = configuration.service_config().and_then(|it| it.load_config(key));
    if let Some(endpoint) = for_s3.as_deref().or(configuration.endpoint_url()) {
        // Errors quote the URL, so it can hold no secret.
        let url = reqwest::Url::parse(endpoint).ok();
        let url = url.filter(|it| it.username().is_empty() && it.password().is_none());
        let url = url.filter(|it| matches!(it.scheme(), "http" | "https"));
        let url = url.context("AWS_ENDPOINT_URL must be like https://HOST:PORT")?;
        builder = builder.with_allow_http(url.scheme() == "http").with_endpoint(url);
    }
    Ok(builder)
}

/// S3's refusal of a signature quotes the request and its token, so only its reason is kept.
fn plain(error: object_store::Error) -> Error {
    if matches!(error, object_store::Error::Precondition { .. }) {
        return anyhow!("it was replaced during the run");
    }
    let error = Error::new(error);
    let text = error.to_string();
    let tag = |name: &str| {
        let rest = text.split_once(&format!("<{name}>"))?.1;
        Some(rest.split_once(&format!("</{name}>"))?.0)
    };
    match (tag("Code"), error.root_cause().to_string()) {
        (Some(code), _) => anyhow!("{code}: {}", tag("Message").unwrap_or_default()),
        (None, cause) if text.contains(&cause) => anyhow!(text),
        (None, cause) => anyhow!("{text}: {cause}"),
    }
}

/// The SDK's credentials, renewed before they expire.
#[derive(Debug)]
struct Keys {
    provider: SharedCredentialsProvider,
    current: Mutex<Option<Credentials>>,
}

#[async_trait]
impl CredentialProvider for Keys {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        // A request is retried with the signature that it first had.
        let needed_until = SystemTime::now() + aws::PATIENCE + Duration::from_secs(60);
        let mut current = self.current.lock().await;
        let keys = match current.take().filter(|it| it.expiry().is_none_or(|it| it > needed_until))
        {
            Some(keys) => keys,
            None => self.provider.provide_credentials().await.map_err(|error| {
                object_store::Error::Generic { store: "S3", source: error.into() }
            })?,
        };
        let keys = current.insert(keys);
        Ok(Arc::new(AwsCredential {
            key_id: keys.access_key_id().into(),
            secret_key: keys.secret_access_key().into(),
            token: keys.session_token().map(Into::into),
        }))
    }
}
