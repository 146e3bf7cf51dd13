from fastuq._verify.report import CLIMATOLOGY as CLIMATOLOGY
