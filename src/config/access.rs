//! Who may connect: checks the flags for TLS and passwords against each other.

use std::path::PathBuf;

use super::extended::Extended;
use super::flags::Flags;
use super::values::anchor;
use crate::protocol::Dialects;
use crate::runtime::ClientCertificates;
use crate::service::{PasswordFile, Security, TlsSettings};

/// `sasl_file` is the one that the environment names.
pub fn password_file(
    flags: &Flags,
    sasl_file: Option<PathBuf>,
    notices: &mut Vec<String>,
) -> Result<Option<PasswordFile>, String> {
    const VARIABLE: &str = PasswordFile::SASL_VARIABLE;
    let sasl = flags.enable_sasl && flags.auth_file.is_none();
    if flags.enable_sasl && flags.protocol == Dialects::Text {
        return Err("-S needs the binary protocol, which -B ascii turns off: remove one of \
                    them"
            .into());
    } else if sasl && sasl_file.is_none() {
        return Err(format!(
            "-S needs passwords, and utsuwa reads no sasldb: make a file with a line for each \
             user, as with `echo USER:PASSWORD >>FILE`, and add -Y FILE or set {VARIABLE}=FILE"
        ));
    } else if !sasl && sasl_file.is_some() {
        notices.push(format!("ignoring {VARIABLE}, which counts only with -S and without -Y"));
    }
    let path = anchor(if sasl { &sasl_file } else { &flags.auth_file })?;
    let (monitor_users, admin_users) = (flags.monitor_users.concat(), flags.admin_users.concat());
    if path.is_none() && !(monitor_users.is_empty() && admin_users.is_empty()) {
        return Err("--monitor-users and --admin-users name logins: add -Y FILE".into());
    } else if let Some(name) = monitor_users.iter().find(|name| admin_users.contains(name)) {
        return Err(format!("{name} is in --monitor-users and --admin-users: remove it from one"));
    }
    Ok(path.map(|path| PasswordFile { path, sasl, monitor_users, admin_users }))
}

pub fn tls(
    flags: &Flags,
    extended: &Extended,
    notices: &mut Vec<String>,
) -> Result<Option<TlsSettings>, String> {
    let own_rules: Vec<_> = flags.listen.iter().flatten().filter_map(|e| e.security).collect();
    let mut client_certificates = extended.client_certificates;
    if !flags.enable_ssl {
        if !own_rules.is_empty() {
            return Err("notls:, btls: and mtls: in -l are for a server with TLS: add -Z or \
                        remove the prefix"
                .into());
        } else if extended.chain_file.is_some()
            || client_certificates != ClientCertificates::Ignored
        {
            notices.push("ignoring the ssl_ options: add -Z to turn TLS on".into());
        }
        return Ok(None);
    }
    if flags.unix_socket.is_some() {
        notices.push("the Unix socket speaks no TLS: -Z applies to TCP only".into());
    }

    let chain_file = anchor(&extended.chain_file)?
        .ok_or("-Z needs a certificate: add -o ssl_chain_cert=FILE,ssl_key=FILE")?;
    let mut authorities_file = anchor(&extended.authorities_file)?;
    let requires = client_certificates == ClientCertificates::Required
        || own_rules.contains(&Security::Tls(ClientCertificates::Required));
    match (&authorities_file, client_certificates) {
        (None, _) if requires => {
            return Err("ssl_verify_mode and mtls: need the authority that signs clients: add \
                        -o ssl_ca_cert=FILE"
                .into());
        }
        (None, ClientCertificates::Optional) => {
            notices.push(
                "asking for no client certificates: ssl_verify_mode=1 has no ssl_ca_cert to \
                 check them by"
                    .into(),
            );
            client_certificates = ClientCertificates::Ignored;
        }
        (Some(_), ClientCertificates::Ignored) if !requires => {
            notices.push(
                "ignoring ssl_ca_cert: add -o ssl_verify_mode=2 to require client certificates"
                    .into(),
            );
            authorities_file = None;
        }
        _ => {}
    }
    Ok(Some(TlsSettings {
        key_file: anchor(&extended.key_file)?.unwrap_or_else(|| chain_file.clone()),
        chain_file,
        authorities_file,
        client_certificates,
        min_version: extended.min_version,
        ciphers: extended.ciphers,
        session_cache: extended.session_cache,
    }))
}
