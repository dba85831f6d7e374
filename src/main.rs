fn main() -> std::process::ExitCode {
    hothouse::main()
}
