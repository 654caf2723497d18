from methylmark.cli import main

main()
