//! The logins of a password file: a `USER:PASSWORD` on each line.
//!
//! Only digests of logins are compared, so the time that a check takes says nothing of how much of a
//! password was right. No message quotes the file.

use std::collections::{HashMap, HashSet};

use aws_lc_rs::digest::{self, SHA256};

use super::error::Error;
use super::settings::PasswordFile;
use crate::client::secret;
use crate::protocol::Role;

/// The most bytes in a line.
const LINE_LIMIT_BYTES: usize = 256;
/// The most logins in a file.
const ENTRY_LIMIT: usize = 256;

pub struct Passwords {
    /// The [`fingerprint`] of each login.
    logins: HashSet<Vec<u8>>,
    /// Each name that can log in, and its role.
    roles: HashMap<Box<[u8]>, Role>,
    /// The names that were given a role but have no login, each with its flag.
    unknown_users: Vec<(&'static str, String)>,
    /// The lines that seem to have quotes or a comment, which are taken as part of the login.
    doubtful_lines: Vec<usize>,
}

impl Passwords {
    pub fn load(file: &PasswordFile) -> Result<Self, Error> {
        let source = if file.sasl { PasswordFile::SASL_VARIABLE } else { "-Y" };
        // Cyrus SASL gives a user who names no realm the host's name as one.
        let realm = file.sasl.then(|| nix::sys::utsname::uname().ok()).flatten();
        let realm = realm.as_ref().and_then(|system| system.nodename().to_str());
        let contents = secret::read(&file.path).map_err(|error| Error::new(source, error))?;
        let mut passwords = Self::parse(&contents, realm)
            .map_err(|problem| Error::new(format!("{source} {}", file.path.display()), problem))?;
        passwords.assign_roles(&file.monitor_users, &file.admin_users, realm);
        Ok(passwords)
    }

    /// A role holds for a user with and without the `default_realm`, however its flag spells it.
    fn assign_roles(
        &mut self,
        monitors: &[String],
        admins: &[String],
        default_realm: Option<&str>,
    ) {
        if !admins.is_empty() {
            self.roles.values_mut().for_each(|role| *role = Role::Application);
        }
        let flags =
            [("--admin-users", admins, Role::Admin), ("--monitor-users", monitors, Role::Monitor)];
        for (flag, names, role) in flags {
            for name in names {
                let bare = without_realm(name, default_realm).unwrap_or(name);
                if !self.roles.contains_key(bare.as_bytes()) {
                    self.unknown_users.push((flag, name.clone()));
                }
                let full = default_realm.map(|realm| format!("{bare}@{realm}"));
                for spelling in full.as_deref().into_iter().chain([bare]) {
                    if let Some(known) = self.roles.get_mut(spelling.as_bytes()) {
                        *known = role;
                    }
                }
            }
        }
    }

    /// A user of the `default_realm` may also log in without it.
    fn parse(file: &[u8], default_realm: Option<&str>) -> Result<Self, String> {
        let text = str::from_utf8(file).ok().filter(|text| !text.contains('\0'));
        let text = text.ok_or(
            "is not UTF-8 text: save it as that, or in place of a sasldb make a password file, \
             as with `echo USER:PASSWORD >FILE`",
        )?;
        let (mut logins, mut roles, mut doubtful_lines) =
            (HashSet::new(), HashMap::new(), Vec::new());
        for (line, number) in text.lines().zip(1..) {
            if line.trim().is_empty() || line.trim_start().starts_with('#') {
                continue;
            }
            let (user, password) =
                parse_line(line).map_err(|problem| format!("line {number} {problem}"))?;
            for user in without_realm(user, default_realm).into_iter().chain([user]) {
                logins.insert(fingerprint(user.as_bytes(), password.as_bytes()));
                roles.insert(user.as_bytes().into(), Role::Admin);
            }
            if password.contains(" #") || [line, user, password].into_iter().any(is_quoted) {
                doubtful_lines.push(number);
            }
        }
        match logins.len() {
            0 => Err("has no logins: write a USER:PASSWORD on each line".into()),
            1..=ENTRY_LIMIT => {
                Ok(Self { logins, roles, unknown_users: Vec::new(), doubtful_lines })
            }
            _ => Err(format!("has too many logins: keep it to {ENTRY_LIMIT}")),
        }
    }

    pub fn notice(&self) -> Option<String> {
        let numbers: Vec<_> = self.doubtful_lines.iter().map(usize::to_string).collect();
        (!numbers.is_empty()).then(|| {
            format!(
                "quotes and a trailing # comment count as part of a login: check line {} of the \
                 password file",
                numbers.join(", ")
            )
        })
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.unknown_users.iter().map(|(flag, name)| {
            format!("{flag} names {name}, who is not in the password file: check the spelling")
        })
    }

    pub fn role(&self, user: &[u8]) -> Option<Role> {
        self.roles.get(user).copied()
    }

    pub fn verify(&self, user: &[u8], password: &[u8]) -> bool {
        user.len() + password.len() < LINE_LIMIT_BYTES
            && self.logins.contains(&fingerprint(user, password))
    }
}

/// The user's length comes first, so that no other split of the same bytes has the same digest.
fn fingerprint(user: &[u8], password: &[u8]) -> Vec<u8> {
    digest::digest(&SHA256, &[&user.len().to_le_bytes(), user, password].concat()).as_ref().into()
}

fn without_realm<'a>(user: &'a str, realm: Option<&str>) -> Option<&'a str> {
    user.strip_suffix(realm?)?.strip_suffix('@')
}

fn parse_line(line: &str) -> Result<(&str, &str), String> {
    let (user, password) = line
        .split_once(':')
        .filter(|(user, password)| !user.is_empty() && !password.is_empty())
        .ok_or("lacks a user or a password: write USER:PASSWORD")?;
    if password.contains(char::is_control) {
        return Err(
            "has a control character: remove any tab, and end each line with LF or CRLF".into()
        );
    }
    // Such a space may or may not be meant, and a wrong guess would lock the user out.
    if user.contains(char::is_whitespace) || password.trim() != password {
        return Err("has a space in the user or at an end of the password: remove it".into());
    }
    if line.len() > LINE_LIMIT_BYTES {
        return Err(format!("is too long: keep it to {LINE_LIMIT_BYTES} bytes"));
    }
    Ok((user, password))
}

fn is_quoted(text: &str) -> bool {
    matches!(text.as_bytes(), [b'"', .., b'"'] | [b'\'', .., b'\''])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_work_as_editors_save_them() {
        for file in [
            "ann:s3:cr et\nbob:pässword\n",
            "ann:s3:cr et\nbob:pässword",
            "ann:s3:cr et\r\nbob:pässword\r\n",
            "\n# staff\nann:s3:cr et\n  \n\nbob:pässword\n\n",
        ] {
            let passwords = Passwords::parse(file.as_bytes(), None).unwrap();
            assert!(passwords.verify(b"ann", b"s3:cr et"), "{file:?}");
            assert!(passwords.verify(b"bob", "pässword".as_bytes()), "{file:?}");
        }
    }

    #[test]
    fn only_a_whole_login_matches() {
        let passwords = Passwords::parse(b"ann:secret\nbob:other\nann:next\n", None).unwrap();
        assert!(passwords.verify(b"ann", b"next"));
        for (user, password) in [
            ("ann", "other"),
            ("ann", "secre"),
            ("ann", "secret\0"),
            ("anns", "ecret"),
            ("Ann", "secret"),
            ("", ""),
            ("ann", &"secret".repeat(100)),
        ] {
            assert!(!passwords.verify(user.as_bytes(), password.as_bytes()), "{user} {password}");
        }
    }

    #[test]
    fn only_the_default_realm_may_be_left_out() {
        let file = b"ann@host:one\nbob@elsewhere:two\ncat@myhost:three\n";
        let passwords = Passwords::parse(file, Some("host")).unwrap();
        for (user, password, accepted) in [
            ("ann", "one", true),
            ("ann@host", "one", true),
            ("ann@elsewhere", "one", false),
            ("bob@elsewhere", "two", true),
            ("bob", "two", false),
            ("cat", "three", false),
        ] {
            assert_eq!(passwords.verify(user.as_bytes(), password.as_bytes()), accepted, "{user}");
        }
        assert!(!Passwords::parse(file, None).unwrap().verify(b"ann", b"one"));
    }

    #[test]
    fn a_role_holds_for_both_spellings_of_a_user() {
        let file = b"ann@host:1\nbob@host:2\ncat@host:3\n";
        let mut passwords = Passwords::parse(file, Some("host")).unwrap();
        passwords.assign_roles(&["ann".into()], &["bob@host".into(), "dan".into()], Some("host"));
        for (user, role) in
            [("ann", Role::Monitor), ("bob", Role::Admin), ("cat", Role::Application)]
        {
            assert_eq!(passwords.role(user.as_bytes()), Some(role));
            assert_eq!(passwords.role(format!("{user}@host").as_bytes()), Some(role));
        }
        assert_eq!(passwords.role(b"dan"), None);
        assert_eq!(passwords.unknown_users, [("--admin-users", "dan".into())]);
    }

    #[test]
    fn quotes_and_trailing_comments_count_and_get_a_notice() {
        let file = b"a:pw # old\nb:p#w\nc:\"pw\"\n'd:pw'\ne:it's\n\"f\":pw\n";
        let passwords = Passwords::parse(file, None).unwrap();
        assert!(passwords.verify(b"a", b"pw # old") && passwords.verify(b"c", b"\"pw\""));
        assert!(passwords.notice().unwrap().contains("line 1, 3, 4, 6 of"));
        assert_eq!(Passwords::parse(b"# staff\nb:p#w\n", None).unwrap().notice(), None);
    }

    #[test]
    fn the_longest_line_counts_to_its_last_byte() {
        let password = "p".repeat(LINE_LIMIT_BYTES - 2);
        let passwords = Passwords::parse(format!("u:{password}").as_bytes(), None).unwrap();
        assert!(passwords.verify(b"u", password.as_bytes()));
        assert!(!passwords.verify(b"u", format!("{}q", &password[1..]).as_bytes()));
    }

    #[test]
    fn a_bad_file_is_refused_without_being_quoted() {
        for (file, problem) in [
            ("\n\n", "no logins"),
            ("ann:x\nhunter2\n", "line 2 lacks"),
            ("hunter2:\n", "line 1 lacks"),
            ("ann: hunter2\n", "line 1 has a space"),
            ("ann:hunter2\rbob:x\r", "line 1 has a control character"),
            ("ann:hunter2\rbob:x", "line 1 has a control character"),
            ("a\0:\0hunter2\0", "not UTF-8"),
            (&format!("ann:{}", "hunter2".repeat(40)), "line 1 is too long"),
            (&String::from_iter((0..=ENTRY_LIMIT).map(|n| format!("{n}:hunter2\n"))), "too many"),
        ] {
            let error = Passwords::parse(file.as_bytes(), None).err().unwrap();
            assert!(error.contains(problem) && !error.contains("hunter2"), "{error}");
        }
    }
}
