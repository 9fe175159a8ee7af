//! A certificate for the loopback address, made for one run.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tempfile::TempDir;

/// By default `openssl` would mark it as an authority's, which rustls refuses from a server.
const PROFILE: &str = "\
[req]
prompt = no
distinguished_name = name
x509_extensions = extensions
[name]
CN = 127.0.0.1
[extensions]
subjectAltName = IP:127.0.0.1
basicConstraints = CA:FALSE
";

/// An elliptic curve, because the server signs with CPU time that the engine would have had.
const ARGUMENTS: &str = "req -x509 -config profile -days 2 -nodes -keyout key.pem \
    -out certificate.pem -newkey ec -pkeyopt ec_paramgen_curve:P-256";

/// Dropping it deletes its files.
pub(super) struct Certificate(TempDir);

impl Certificate {
    pub(super) fn new() -> Result<Self> {
        let folder = tempfile::tempdir()?;
        fs::write(folder.path().join("profile"), PROFILE)?;
        let output = Command::new("openssl")
            .args(ARGUMENTS.split(' '))
            .current_dir(&folder)
            .output()
            .context("+tls needs the openssl program")?;
        ensure!(
            output.status.success(),
            "openssl cannot make a certificate: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(Self(folder))
    }

    pub(super) fn file(&self) -> PathBuf {
        self.0.path().join("certificate.pem")
    }

    pub(super) fn server(&self) -> Result<Arc<ServerConfig>> {
        let certificate = CertificateDer::from_pem_file(self.file())?;
        let key = PrivateKeyDer::from_pem_file(self.0.path().join("key.pem"))?;
        let mut config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![certificate], key)?;
        // Every connection pays for a whole handshake, whichever engine opens it.
        config.send_tls13_tickets = 0;
        Ok(config.into())
    }
}
