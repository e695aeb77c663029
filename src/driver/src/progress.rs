//! A line on the terminal that shows how far a long compile or search is.

use std::sync::LazyLock;
use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};

/// Shorter compiles show nothing.
const QUIET_FOR: Duration = Duration::from_millis(300);

static TERMINAL: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// A watcher for one compile, whose line goes when it is dropped. It never cancels.
pub fn watcher(activity: &str) -> impl Fn(&str, usize, usize) -> bool + Send + Sync + use<> {
    let style = ProgressStyle::with_template(&format!("{activity} ({{elapsed}}): {{msg}}"))
        .expect("the template is valid");
    let bar = TERMINAL.add(ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear));
    move |stage, done, total| {
        if bar.elapsed() >= QUIET_FOR {
            bar.set_message(if total > 1 { format!("{stage} {done}/{total}") } else { stage.to_owned() });
        }
        true
    }
}

/// Takes the line off the terminal while `write` prints something else.
pub fn suspend<T>(write: impl FnOnce() -> T) -> T {
    TERMINAL.suspend(write)
}
