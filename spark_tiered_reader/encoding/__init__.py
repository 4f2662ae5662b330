"""Structs become values of a topic's schema, a whole column at a time.

An encoder takes an Arrow array, and gives a binary one that is null in the same rows. It raises
Misfit for a wrong type even if there are no rows, so an empty array checks a DataFrame's schema.

Spark's `to_avro` and `to_protobuf` need jars that PySpark lacks, and `to_json` knows no schema.
"""
