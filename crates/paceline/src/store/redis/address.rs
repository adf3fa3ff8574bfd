//! From a URL to a connection: one server, a cluster, or the primary that sentinels name.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::cluster::ClusterClient;
use redis::cluster_async::ClusterConnection;
use redis::cluster_routing::{Route, RoutingInfo, SingleNodeRoutingInfo, SlotAddr};
use redis::io::tcp::TcpSettings;
use redis::sentinel::{Sentinel, SentinelNodeConnectionInfo};
use redis::{
    AsyncConnectionConfig, Client, Cmd, ConnectionInfo, IntoConnectionInfo, Pipeline, RedisFuture,
    RedisResult, TlsMode, Value,
};

/// Silence for this long, in connecting or from a command, is an outage.
pub(super) const TIMEOUT: Duration = Duration::from_secs(2);

const SENTINEL_PORT: u16 = 26379;

#[derive(Clone)]
pub(super) enum Address {
    Single(ConnectionInfo),
    Cluster(Vec<ConnectionInfo>),
    Sentinel { sentinels: Vec<ConnectionInfo>, service: String, primary: SentinelNodeConnectionInfo },
}

impl Address {
    /// The error does not quote the URL, which may hold a password.
    pub(super) fn parse(url: &str) -> Result<Self, &'static str> {
        const UNREADABLE: &str = "write it like redis://user:password@host:6379/0, with any symbols in the \
                                  password percent-encoded";
        let (scheme, rest) = url.split_once("://").ok_or(UNREADABLE)?;
        let (scheme, kind) = scheme.split_once('+').unwrap_or((scheme, ""));
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        let (user, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        if url.contains('#') || path.contains('@') {
            return Err(UNREADABLE);
        }
        let mut query: HashMap<_, _> = url::form_urlencoded::parse(query.as_bytes()).collect();
        let node = |user: &str, host: &str, database: &str| {
            let info = format!("{scheme}://{user}@{host}/{database}").into_connection_info();
            info.map(|info| info.set_tcp_settings(no_delay())).map_err(|_| UNREADABLE)
        };
        let address = match kind {
            "cluster" if !matches!(path, "" | "0") => return Err("a cluster has no numbered databases"),
            "cluster" => {
                Self::Cluster(hosts.split(',').map(|host| node(user, host, "")).collect::<Result<_, _>>()?)
            }
            "sentinel" => {
                let (service, database) = path.split_once('/').unwrap_or((path, ""));
                if service.is_empty() {
                    return Err("name the primary, as in redis+sentinel://host1,host2/mymaster");
                }
                let [name, password] = ["sentinel_username", "sentinel_password"]
                    .map(|key| query.remove(key).unwrap_or_default())
                    .map(|text| url::form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>());
                let own_user = format!("{name}:{password}").replace('+', "%20");
                let sentinels = hosts.split(',').map(|host| match host.rsplit(']').next() {
                    Some(end) if end.contains(':') => node(&own_user, host, ""),
                    _ => node(&own_user, &format!("{host}:{SENTINEL_PORT}"), ""),
                });
                let mut primary = SentinelNodeConnectionInfo::default()
                    .set_redis_connection_info(node(user, "primary", database)?.redis_settings().clone())
                    .set_tcp_settings(no_delay());
                if scheme == "rediss" {
                    primary = primary.set_tls_mode(TlsMode::Secure);
                }
                Self::Sentinel {
                    sentinels: sentinels.collect::<Result<_, _>>()?,
                    service: service.into(),
                    primary,
                }
            }
            _ if hosts.contains(',') => {
                return Err("several hosts need redis+cluster:// or redis+sentinel://");
            }
            _ => Self::Single(node(user, hosts, path)?),
        };
        if !query.is_empty() {
            return Err("its only options are a sentinel's own sentinel_username and sentinel_password");
        }
        Ok(address)
    }

    /// Sentinels are asked afresh each time, since the last connection may have ended in a failover.
    pub(super) async fn connect(self) -> RedisResult<Connection> {
        let client = match self {
            Self::Single(info) => Client::open(info)?,
            Self::Sentinel { sentinels, service, primary } => {
                Sentinel::build(sentinels)?.async_master_for(&service, Some(&primary)).await?
            }
            Self::Cluster(nodes) => {
                // Retries follow a slot that has moved. An outage is the caller's to wait out.
                let cluster = ClusterClient::builder(nodes).retries(2).min_retry_wait(1).max_retry_wait(20);
                let cluster =
                    cluster.connection_timeout(TIMEOUT).response_timeout(TIMEOUT).tcp_settings(no_delay());
                return cluster.build()?.get_async_connection().await.map(Connection::Cluster);
            }
        };
        let config = AsyncConnectionConfig::new();
        let config = config.set_connection_timeout(Some(TIMEOUT)).set_response_timeout(Some(TIMEOUT));
        client.get_multiplexed_async_connection_with_config(&config).await.map(Connection::Single)
    }
}

fn no_delay() -> TcpSettings {
    TcpSettings::default().set_nodelay(true)
}

#[derive(Clone)]
pub(super) enum Connection {
    Single(MultiplexedConnection),
    Cluster(ClusterConnection),
}

impl Connection {
    /// Every key that matches `pattern`, on every primary. A key may come more than once.
    pub(super) async fn scan(mut self, pattern: String) -> RedisResult<Vec<Vec<u8>>> {
        let mut keys = Vec::new();
        for slot in self.slot_of_each_primary().await? {
            let mut cursor = 0;
            loop {
                let scan =
                    redis::cmd("SCAN").arg(cursor).arg("MATCH").arg(&pattern).arg("COUNT").arg(1000).clone();
                let page = match &mut self {
                    Self::Single(server) => scan.query_async(server).await?,
                    Self::Cluster(cluster) => {
                        let node = SingleNodeRoutingInfo::SpecificNode(Route::new(slot, SlotAddr::Master));
                        cluster.route_command(scan, RoutingInfo::SingleNode(node)).await?
                    }
                };
                let (next, found): (u64, Vec<Vec<u8>>) = redis::from_redis_value(page)?;
                keys.extend(found);
                cursor = next;
                if cursor == 0 {
                    break;
                }
            }
        }
        Ok(keys)
    }

    async fn slot_of_each_primary(&mut self) -> RedisResult<Vec<u16>> {
        let Self::Cluster(cluster) = self else { return Ok(vec![0]) };
        let mut primaries = BTreeMap::new();
        for range in redis::cmd("CLUSTER").arg("SLOTS").query_async::<Vec<Vec<Value>>>(cluster).await? {
            if let [first, _last, primary, ..] = &range[..] {
                primaries.insert(format!("{primary:?}"), redis::from_redis_value_ref(first)?);
            }
        }
        Ok(primaries.into_values().collect())
    }
}

impl ConnectionLike for Connection {
    fn req_packed_command<'a>(&'a mut self, command: &'a Cmd) -> RedisFuture<'a, Value> {
        match self {
            Self::Single(server) => server.req_packed_command(command),
            Self::Cluster(cluster) => cluster.req_packed_command(command),
        }
    }

    fn req_packed_commands<'a>(
        &'a mut self,
        commands: &'a Pipeline,
        offset: usize,
        count: usize,
    ) -> RedisFuture<'a, Vec<Value>> {
        match self {
            Self::Single(server) => server.req_packed_commands(commands, offset, count),
            Self::Cluster(cluster) => cluster.req_packed_commands(commands, offset, count),
        }
    }

    fn get_db(&self) -> i64 {
        match self {
            Self::Single(server) => server.get_db(),
            Self::Cluster(cluster) => cluster.get_db(),
        }
    }
}
