"""What the rows of every table are made of."""

from typing import Any

from sqlalchemy import BigInteger, MetaData
from sqlalchemy.orm import registry
from sqlmodel import Field, SQLModel

from onbeat.storage.columns import LongBytes, LongText, key_type

metadata = MetaData()


class Row(SQLModel, registry=registry(metadata=metadata)):
    model_config = {"defer_build": True}


def field(sa_type: Any, primary: bool = False) -> Any:
    return Field(sa_type=sa_type, primary_key=primary, sa_column_kwargs={"autoincrement": False})


def id_field(primary: bool = False) -> Any:
    return field(key_type(40), primary)


def name_field(primary: bool = False) -> Any:
    return field(key_type(320), primary)


def number_field(primary: bool = False) -> Any:
    return field(BigInteger, primary)


def text_field() -> Any:
    return field(LongText)


def bytes_field() -> Any:
    return field(LongBytes)
