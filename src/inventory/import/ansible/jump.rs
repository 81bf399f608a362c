//! The jump host among ssh's arguments.

/// Those of ssh's flags that take a value.
const WITH_VALUE: &str = "BbcDEeFIiJLlmOoPpQRSWw";

/// Each flag with its value, and each other word under the flag ` `.
fn arguments(text: &str) -> Vec<(char, String)> {
    let (mut words, mut found) = (shell_words::split(text).unwrap_or(vec![text.into()]).into_iter(), Vec::new());
    while let Some(word) = words.next() {
        let mut letters = word.strip_prefix('-').unwrap_or("").chars();
        found.push(match letters.next() {
            Some(flag) if WITH_VALUE.contains(flag) && letters.as_str().is_empty() => {
                (flag, words.next().unwrap_or_default())
            }
            Some(flag) => (flag, letters.collect()),
            None => (' ', word),
        });
    }
    found
}

/// Of `ssh -W %h:%p USER@HOST`.
fn proxied(command: &str, others: &mut Vec<String>) -> Option<String> {
    let all = arguments(command);
    let values = |wanted| all.iter().filter(move |(flag, _)| *flag == wanted).map(|(_, value)| value.as_str());
    let ["ssh", host] = values(' ').collect::<Vec<_>>()[..] else { return None };
    values('W').next()?;
    others.extend(
        all.iter().filter(|(flag, _)| !" Wlpq".contains(*flag)).map(|(flag, _)| format!("-{flag} of ProxyCommand")),
    );
    let user = values('l').next().map(|user| format!("{user}@")).unwrap_or_default();
    Some(format!("{user}{host}{}", values('p').next().map(|port| format!(":{port}")).unwrap_or_default()))
}

/// The jump host, and the names of the other options.
pub fn split(text: &str) -> (Option<String>, Vec<String>) {
    let (mut jump, mut others) = (None, Vec::new());
    for (flag, value) in arguments(text) {
        let (option, setting) = value.split_once(['=', ' ']).unwrap_or((&value, ""));
        let found = match (flag, &*option.to_lowercase()) {
            ('J', _) => Some(value.clone()),
            ('o', "proxyjump") => Some(setting.trim().into()),
            ('o', "proxycommand") => proxied(setting, &mut others),
            _ => None,
        };
        match (found, flag) {
            (Some(found), _) if jump.is_none() => jump = Some(found),
            (_, 'o') => others.push(option.into()),
            (_, ' ') => others.push("a word that is no option".into()),
            _ => others.push(format!("-{flag}")),
        }
    }
    (jump, others)
}
