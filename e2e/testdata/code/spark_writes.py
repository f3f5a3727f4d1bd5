"""Writes what Spark writes: each codec and both list layouts in one folder."""

import sys

from pyspark.sql import SparkSession

spark = SparkSession.builder.config("spark.sql.session.timeZone", "UTC").getOrCreate()
columns = [
    "id",
    "array(id, id + 1) AS tags",
    "if(id = 1, NULL, concat('模', id)) AS text",
    "cast(id / 4 AS decimal(20, 2)) AS price",
    "timestamp_micros(1772359200000001 + id) AS at",
    "if(id = 2, NULL, 'a/b') AS country",
]
for number, codec in enumerate(["snappy", "zstd", "gzip"]):
    spark.conf.set("spark.sql.parquet.writeLegacyFormat", codec == "gzip")
    spark.conf.set("spark.sql.parquet.outputTimestampType", "INT96" if number else "TIMESTAMP_MICROS")
    rows = spark.range(number, number + 1).selectExpr(*columns, f"{number} AS bucket")
    rows.write.mode("append").partitionBy("country", "bucket").parquet(sys.argv[1], compression=codec)
