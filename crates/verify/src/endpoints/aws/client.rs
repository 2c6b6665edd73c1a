//! The standard AWS configuration, and a place to run its clients.

use std::sync::LazyLock;
use std::time::Duration;

use aws_config::{BehaviorVersion, ConfigLoader};
use aws_smithy_http_client::proxy::ProxyConfig;
use aws_smithy_http_client::tls::Provider;
use aws_smithy_http_client::tls::rustls_provider::CryptoMode;
use aws_smithy_http_client::{Builder, Connector};
use tokio::runtime::{self, Runtime};

/// Workers poll their own requests. This thread only moves their bytes.
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let runtime = runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
    runtime.expect("a thread starts")
});

/// How long a request is repeated for, while it is throttled.
pub(crate) const PATIENCE: Duration = Duration::from_secs(180);

/// How long a request is repeated for, while the service is away. With the last pause and the last
/// try, that is under three minutes.
pub(crate) const LONGEST_OUTAGE: Duration = Duration::from_secs(135);

/// Runs a request on this thread.
pub fn wait<T>(future: impl Future<Output = T>) -> T {
    RUNTIME.block_on(future)
}

/// Reads variables, profiles and roles as every AWS tool does.
pub fn configuration() -> ConfigLoader {
    // The SDK's own client, but for its cryptography, which is the MongoDB driver's.
    let client = Builder::new().build_with_connector_fn(|settings, components| {
        let mut connector = Connector::builder().proxy_config(ProxyConfig::from_env());
        connector.set_connector_settings(settings.cloned());
        connector.set_sleep_impl(components.and_then(|it| it.sleep_impl()));
        connector.tls_provider(Provider::Rustls(CryptoMode::Ring)).build()
    });
    aws_config::defaults(BehaviorVersion::latest()).http_client(client)
}
