from tierlog_cli.main import main

main(prog_name="tierlog")
