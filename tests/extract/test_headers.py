"""With no mapping, a first row must not pass for the header."""

import pytest

import etl
from tests.support import SAMPLES


@pytest.mark.parametrize(
    "content",
    [
        "Al,al@example.org\nBo,bo@example.org\n",
        "SKU-1,Nail\nSKU-2,Screw\nSKU-10,Bolt\n",
        "Al,Lyon,France\nBo,Lyon,France\nCy,Oslo,Norway\n",
        "Al,Lyon\nBo,Oslo\nCy,Lyon\nDi,Rome\nEd,Lyon\nFay,Bern\n",
    ],
)
def test_a_row_of_words_does_not_pass_for_the_header(read, content):
    with pytest.raises(etl.DataError, match="looks like a row, not a header"):
        read(content, mapping=None)


@pytest.mark.parametrize(
    "content",
    [
        "name,Red,Blue,Active\nAl,Red,,Active\nBo,,Blue,Inactive\nCy,Red,Blue,Active\n",
        "name,type\nid,int\nname,text\ncity,text\n",
        "region,Q1,2024\nNorth,1,2000\nSouth,2,3000\nEast,3,4000\n",
    ],
)
def test_a_header_may_resemble_its_values(read, content):
    assert len(read(content, mapping=None).rows) == 3


def test_the_summary_names_the_columns_that_inference_took(read):
    assert "columns: Al, Lyon" in read("Al,Lyon\nBo,Oslo\n", mapping=None).extract.notes


@pytest.mark.parametrize(
    "content",
    [
        "ALFKI,Alfreds\nBONAP,Bon app\nQUICK,Quick Stop\n",
        "FR,France\nDE,Germany\nNO,Norway\n",
        "Al,https://example.org/al\nBo,http://example.com\n",
        "web.example.org,front\ndb.example.org,back\n",
        "Al,30\nBo,41\nCyril,25\n",
        "Al,1984\nBo,1990\n",
        "Al,$5\nBo,$12\n",
        "Al,4/7/1996\nBo,25/12/2001\n",
        "Al,(171) 555-2222\nBo,(5) 555-4729\n",
        "Al,12 High Street\nBo,7 Mill Lane\n",
        "Al,SW1A 1AA\nBo,M1 1AE\n",
        "9f86d08,fix\n2c26b46,add\n",
        "Al,yes\nBo,no\nCy,yes\nDi,yes\n",
        "Al,Lyon,Lyon\nBo,Oslo,Lyon\nCy,Lyon,Rome\n",
        '"Smith, Al",clerk\n"Jones, Bo",cook\n',
        "P1,P2\nP2,P3\nP3,P4\n",
        "A,B\nA,C\nA,B\nC,B\n",
        "qzkfw\nplmno\nabcde\nxxyzz\nhjklq\nwerty\n",
    ],
)
def test_a_first_line_with_the_form_of_the_others_is_a_row(read, content):
    with pytest.raises(etl.DataError, match="is like the cells below it") as refusal:
        read(content, mapping=None)
    assert "csv: {columns:" in refusal.value.hint


@pytest.mark.parametrize(
    "content",
    [
        "ID,NAME\nFR,FRANCE\nDE,GERMANY\nNO,NORWAY\n",
        "IOC,Medals\nFRA,64\nGER,33\nNOR,8\n",
        "Store,10,20\nNorth,5,7\nSouth,6,8\nEast,1,2\n",
        "Land,2023,2024\nNord,5,7\nSüd,6,8\nOst,1,2\n",
        "user.name,user.site\nal,al.org\nbo,bo.org\ncy,cy.org\n",
        "Kunde,Adresse 1,Umsatz\nAl,Ringweg 4,5\nBo,Hofweg 12,6\nCy,Am Markt 1,7\n",
        "A,B\nX,Y\nZ,W\nQ,R\n",
        "A,B,C\nY,N,Y\nN,N,Y\nN,Y,N\n",
        "SRC,DST\nCDG,LHR\nJFK,LHR\nOSL,CDG\n",
        "CCY,Waehrung\nEUR,Euro\nUSD,Dollar\nGBP,Pfund\n",
        "Modell,36,38,40\nRock,1,2,3\nHose,4,5,6\nHemd,0,0,2\n",
        "Station,2019,2020,2021\nLyon,2001,1999,2010\nNice,1950,2015,1987\nMetz,1990,1991,1970\n",
        "Customer,Address 1,Address 2\nAl,Ringweg 4,Floor 2\nBo,Hofweg 12,Suite 3\nCy,Am Markt 1,\n",
        "Home Team,Away Team\nRed Team,Blue Team\nBlue Team,Green Team\nGreen Team,Red Team\n",
    ],
)
def test_names_outweigh_a_chance_likeness(read, content):
    assert len(read(content, mapping=None).rows) == 3


@pytest.mark.parametrize("sample", sorted(SAMPLES.iterdir()), ids=lambda path: path.stem)
def test_a_sample_loads_with_its_header_and_not_without(read, sample):
    header, *lines = sample.read_text(encoding="utf-8").splitlines(keepends=True)
    assert len(read("".join([header, *lines]), mapping=None).rows) == len(lines)
    with pytest.raises(etl.DataError, match="looks like a row"):
        read("".join(lines), mapping=None)
