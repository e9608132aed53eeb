fn main() -> std::process::ExitCode {
    utsuwa::run()
}
